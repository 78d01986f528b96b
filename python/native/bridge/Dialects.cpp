// Dialects that are described in IRDL; see flowir/ir/declared.py.

#include "mlir-c/Dialect/IRDL.h"
#include "mlir/CAPI/IR.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Parser/Parser.h"

#include "llvm/ADT/StringMap.h"

using namespace mlir;

extern "C" {

/// Makes each context that starts from `registry` load the dialect `name` from
/// a module of IRDL. A later description replaces an earlier one. False if the
/// name belongs to a compiled dialect.
bool flowirDeclareDialect(DialectRegistry *registry, const char *name,
                          const char *description) {
  static auto &descriptions = *new llvm::StringMap<std::string>;
  if (!descriptions.contains(name) && registry->getDialectAllocator(name))
    return false;
  auto *entry = &*descriptions.insert_or_assign(name, description).first;
  auto load = [entry](MLIRContext *context) {
    if (auto module = parseSourceString<ModuleOp>(entry->second, context))
      mlirLoadIRDLDialects(wrap(*module));
    return context->getLoadedDialect(entry->first());
  };
  registry->insert(TypeID::getFromOpaquePointer(entry), name, load);
  return true;
}

} // extern "C"
