// MLIR asserts on some malformed input, in its parser, its verifiers and its
// passes. These entry points turn such a failure into a status. The recovery
// jumps over the frames in between, so none of them may be Python's.

#include "Recovery.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

#include "llvm/Support/CrashRecoveryContext.h"

using namespace mlir;

bool flowir::survives(llvm::function_ref<void()> action) {
  // The signal handlers are the process's, so they are only borrowed.
  static int depth;
  if (depth++ == 0)
    llvm::CrashRecoveryContext::Enable();
  bool survived = llvm::CrashRecoveryContext().RunSafely(action);
  if (--depth == 0)
    llvm::CrashRecoveryContext::Disable();
  return survived;
}

extern "C" {

/// Parses the file `name`, or `contents` under that name if they are not null.
/// `module` stays null after an error. False after a crash.
bool flowirParseModule(MLIRContext *context, const char *name,
                       const char *contents, size_t size, Operation **module) {
  return flowir::survives([&] {
    ParserConfig config(context);
    *module = (contents ? parseSourceString<ModuleOp>(StringRef(contents, size),
                                                      config, name)
                        : parseSourceFile<ModuleOp>(name, config))
                  .release();
  });
}

/// Runs passes, none of which is written in Python. False after a crash.
bool flowirRunPasses(PassManager *manager, Operation *op, bool *failure) {
  return flowir::survives([&] { *failure = failed(manager->run(op)); });
}

} // extern "C"
