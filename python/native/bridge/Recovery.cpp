// MLIR asserts on some malformed input, in its parser, its verifiers and its
// passes. These entry points turn such a failure into a status. The recovery
// jumps over the frames in between, so none of them may be Python's.

#include "Recovery.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

#include "llvm/Support/CrashRecoveryContext.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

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

namespace {
/// Holds back what is written to stderr, so that the lines of an assertion need
/// not appear beside the error that the caller makes of it. The GIL guards it.
class HeldStderr {
public:
  void hold() {
    if (depth++ != 0 ||
        (original = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3)) < 0)
      return;
    if ((held = memfd_create("flowir-stderr", MFD_CLOEXEC)) >= 0)
      dup2(held, STDERR_FILENO);
  }

  void release(bool show) {
    if (--depth != 0 || original < 0)
      return;
    dup2(original, STDERR_FILENO);
    close(original);
    if (held < 0)
      return;
    char text[4096];
    ssize_t size;
    for (off_t at = 0; show && (size = pread(held, text, sizeof text, at)) > 0;
         at += size)
      show = write(STDERR_FILENO, text, size) == size;
    close(held);
  }

private:
  int depth = 0, original = -1, held = -1;
};

bool survivesQuietly(llvm::function_ref<void()> action) {
  static HeldStderr messages;
  messages.hold();
  bool survived = flowir::survives(action);
  messages.release(survived);
  return survived;
}
} // namespace

extern "C" {

/// Parses the file `name`, or `contents` under that name if they are not null.
/// `module` stays null after an error. False after a crash.
bool flowirParseModule(MLIRContext *context, const char *name,
                       const char *contents, size_t size, Operation **module) {
  return survivesQuietly([&] {
    ParserConfig config(context);
    *module = (contents ? parseSourceString<ModuleOp>(StringRef(contents, size),
                                                      config, name)
                        : parseSourceFile<ModuleOp>(name, config))
                  .release();
  });
}

/// Runs passes, none of which is written in Python. False after a crash.
bool flowirRunPasses(PassManager *manager, Operation *op, bool *failure) {
  return survivesQuietly([&] { *failure = failed(manager->run(op)); });
}

} // extern "C"
