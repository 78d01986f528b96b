// Makes passes written in Python first-class MLIR passes, and runs upstream's
// mlir-opt driver with them; see flowir/ir/registry.py.

#include "Recovery.h"

#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/All.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

#include <deque>
#include <string>
#include <vector>

using namespace mlir;

namespace {
/// Makes the Python pass from one string for each option (null if it was not
/// given). A pass then runs on the op `subject`, and a pipeline adds its steps
/// to the pass manager `subject`. Without one, only the options are checked.
/// Returns null on success, and otherwise a message, which is empty if a
/// diagnostic has been emitted.
using Callback = const char *(*)(void *subject, const char *const *);

struct OptionSpec {
  std::string flag, help, kind;
};

/// Stands for one Python class. Its address is the pass's TypeID.
struct alignas(8) PassSpec {
  std::string flag, summary;
  std::vector<OptionSpec> options;
  const DialectRegistry *dialects;
  Callback callback;
};

/// A worker thread would wait forever for the GIL that its caller holds. This
/// extension is applied as the pass manager starts, before any thread is.
struct DisableThreading : DialectExtension<DisableThreading, BuiltinDialect> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(DisableThreading)

  void apply(MLIRContext *context, BuiltinDialect *) const override {
    if (context->isMultithreadingEnabled())
      context->disableMultithreading();
  }
};

class PythonPass : public OperationPass<> {
public:
  explicit PythonPass(const PassSpec &spec)
      : OperationPass<>(TypeID::getFromOpaquePointer(&spec)), spec(spec) {
    for (const OptionSpec &option : spec.options)
      values.emplace_back(*this, option.flag, llvm::cl::desc(option.help),
                          llvm::cl::value_desc(option.kind),
                          llvm::cl::ValueOptional);
  }

  StringRef getName() const override { return spec.flag; }
  StringRef getArgument() const override { return spec.flag; }
  StringRef getDescription() const override { return spec.summary; }

  /// Python code may build ops of any dialect.
  void getDependentDialects(DialectRegistry &registry) const override {
    spec.dialects->appendTo(registry);
    registry.addExtensions<DisableThreading>();
  }

  LogicalResult initializeOptions(
      StringRef options,
      function_ref<LogicalResult(const Twine &)> errorHandler) override {
    if (failed(Pass::initializeOptions(options, errorHandler)))
      return failure();
    const char *message = call(nullptr);
    return message ? errorHandler(message) : success();
  }

  void setOption(size_t number, const char *text) { values[number] = text; }

  const char *call(void *subject) {
    std::vector<const char *> texts;
    for (Option<std::string> &value : values)
      texts.push_back(value.hasValue() ? value.getValue().c_str() : nullptr);
    return spec.callback(subject, texts.data());
  }

protected:
  std::unique_ptr<Pass> clonePass() const override {
    return std::make_unique<PythonPass>(spec);
  }

  void runOnOperation() override {
    // MLIR forbids changes to its registry while passes run, for the sake of
    // threads. There are none, and a Python pass may start a pass manager.
    getContext().exitMultiThreadedExecution();
    const char *message = call(getOperation());
    getContext().enterMultiThreadedExecution();
    if (message)
      signalPassFailure();
  }

private:
  const PassSpec &spec;
  std::deque<Option<std::string>> values;
};

/// `options` has three strings for each option: its flag, help and kind. The
/// pass registry is never torn down, so neither is the result.
PassSpec *newSpec(const char *flag, const char *summary,
                  const char *const *options, size_t optionCount,
                  const DialectRegistry *dialects, Callback callback) {
  auto *spec = new PassSpec{flag, summary, {}, dialects, callback};
  for (size_t i = 0; i < 3 * optionCount; i += 3)
    spec->options.push_back({options[i], options[i + 1], options[i + 2]});
  return spec;
}

void registerPipeline(const PassSpec *spec) {
  auto build = [spec](OpPassManager &manager, StringRef options,
                      function_ref<LogicalResult(const Twine &)> fail) {
    PythonPass parsed(*spec);
    if (failed(parsed.initializeOptions(options, fail)))
      return failure();
    const char *message = parsed.call(&manager);
    return message ? fail(message) : success();
  };
  auto describe = [spec](function_ref<void(const detail::PassOptions &)> show) {
    detail::PassOptions options;
    std::deque<detail::PassOptions::Option<std::string>> values;
    for (const OptionSpec &option : spec->options)
      values.emplace_back(options, option.flag, llvm::cl::desc(option.help),
                          llvm::cl::value_desc(option.kind),
                          llvm::cl::ValueOptional);
    show(options);
  };
  registerPassPipeline(spec->flag, spec->summary, build, describe);
}
} // namespace

extern "C" {

/// False if the flag is taken.
bool flowirRegisterPass(const char *flag, const char *summary,
                        const char *const *options, size_t optionCount,
                        const DialectRegistry *dialects, Callback callback,
                        bool isPipeline) {
  if (PassInfo::lookup(flag) || PassPipelineInfo::lookup(flag))
    return false;
  auto *spec = newSpec(flag, summary, options, optionCount, dialects, callback);
  if (isPipeline)
    registerPipeline(spec);
  else
    registerPass([spec] { return std::make_unique<PythonPass>(*spec); });
  return true;
}

/// Adds a pass that Python has made already. `values` are only for printing.
void flowirAddPythonPass(const char *flag, const char *summary,
                         const char *const *options, size_t optionCount,
                         const DialectRegistry *dialects, Callback callback,
                         OpPassManager *manager, const char *const *values) {
  auto pass = std::make_unique<PythonPass>(
      *newSpec(flag, summary, options, optionCount, dialects, callback));
  for (size_t i = 0; i < optionCount; i++)
    pass->setOption(i, values[i]);
  manager->addPass(std::move(pass));
}

/// Adds passes in upstream's syntax. False, after a message, if it is wrong.
bool flowirAddPasses(OpPassManager *manager, const char *text) {
  return succeeded(parsePassPipeline(text, *manager));
}

OpPassManager *flowirNestPasses(OpPassManager *manager, const char *opName) {
  return &manager->nest(opName);
}

/// `accept` is given the name of the input file, and may refuse it.
int flowirOptDriver(int argc, char **argv, const char *overview,
                    DialectRegistry *dialects, bool (*accept)(const char *)) {
  registerAllToLLVMIRTranslations(*dialects);
  auto [input, output] =
      registerAndParseCLIOptions(argc, argv, overview, *dialects);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  bool readsInput = !config.shouldShowDialects() && !config.shouldListPasses();
  if (readsInput && !accept(input.c_str()))
    return EXIT_FAILURE;
  LogicalResult result = failure();
  bool survived = flowir::survives([&, &input = input, &output = output] {
    result = MlirOptMain(argc, argv, input, output, *dialects);
  });
  llvm::outs().flush();
  if (!survived) {
    // The recovery may have jumped over Python's frames, so it cannot go on.
    llvm::errs() << argv[0] << ": error: MLIR crashed on this input\n";
    std::_Exit(EXIT_FAILURE);
  }
  if (llvm::outs().has_error()) {
    llvm::errs() << argv[0] << ": error: cannot write the output: "
                 << llvm::outs().error().message() << "\n";
    llvm::outs().clear_error();
    return EXIT_FAILURE;
  }
  return asMainReturnCode(result);
}

} // extern "C"
