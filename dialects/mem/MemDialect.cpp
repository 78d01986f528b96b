#include "MemDialect.h"

#include "Registration.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace flowir::mem;

#include "mem/Dialect.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "mem/Types.cpp.inc"

#define GET_OP_CLASSES
#include "mem/Ops.cpp.inc"

FLOWIR_REGISTER_DIALECT(flowir::mem::MemDialect)

void MemDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "mem/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "mem/Ops.cpp.inc"
      >();
}

static constexpr StringLiteral kNeed = "mem.need";
static constexpr StringLiteral kWorkspace = "mem.workspace";
static constexpr int64_t kMaxAlignment = int64_t{1} << 30;

/// The value of an integer attribute that fits in 63 bits and is not negative.
static std::optional<int64_t> asCount(Attribute attribute) {
  auto integer = dyn_cast_if_present<IntegerAttr>(attribute);
  if (!integer || integer.getValue().isNegative() ||
      integer.getValue().getActiveBits() > 63)
    return std::nullopt;
  return integer.getValue().getZExtValue();
}

static LogicalResult verifyAlignment(Operation *op, StringRef name,
                                     Attribute attribute) {
  std::optional<int64_t> alignment = asCount(attribute);
  if (alignment && llvm::isPowerOf2_64(*alignment) &&
      *alignment <= kMaxAlignment)
    return success();
  return op->emitOpError() << "'" << name
                           << "' needs an alignment that is a power of two, "
                              "at most 2^30";
}

static LogicalResult verifyNeed(FunctionOpInterface function,
                                DictionaryAttr need) {
  for (NamedAttribute field : need)
    if (field.getName() != "bytes" && field.getName() != "alignment")
      return function.emitOpError()
             << "'mem.need' has the unknown field " << field.getName();
  if (Attribute alignment = need.get("alignment"))
    if (failed(verifyAlignment(function, kNeed, alignment)))
      return failure();
  if (asCount(need.get("bytes")))
    return success();

  auto map = need.getAs<AffineMapAttr>("bytes");
  if (!map || map.getValue().getNumDims() || !map.getValue().getNumResults())
    return function.emitOpError("'mem.need' needs bytes: a count, or an affine "
                                "map of symbols with a result");
  size_t inputs = 0;
  for (Type type : function.getArgumentTypes()) {
    auto shaped = dyn_cast<ShapedType>(type);
    inputs += shaped && shaped.hasRank() ? shaped.getNumDynamicDims()
                                         : type.isIndex();
  }
  if (map.getValue().getNumSymbols() > inputs)
    return function.emitOpError()
           << "'mem.need' has " << map.getValue().getNumSymbols()
           << " symbols, but there are " << inputs
           << " dynamic dimensions and index arguments";
  return success();
}

static bool namesInput(Attribute attribute, ArrayRef<Type> arguments) {
  auto input = dyn_cast<DenseI64ArrayAttr>(attribute);
  if (!input || input.size() != 2 || uint64_t(input[0]) >= arguments.size())
    return false;
  auto shaped = dyn_cast<ShapedType>(arguments[input[0]]);
  return shaped
             ? shaped.hasRank() && input[1] >= 0 && input[1] < shaped.getRank()
             : input[1] == -1 && arguments[input[0]].isIntOrIndex();
}

static LogicalResult verifyWorkspace(FunctionOpInterface function,
                                     DictionaryAttr workspace) {
  if (failed(verifyAlignment(function, kWorkspace, workspace.get("alignment"))))
    return failure();
  if (asCount(workspace.get("bytes")))
    return success();
  auto inputs = workspace.getAs<ArrayAttr>("inputs");
  if (!workspace.getAs<FlatSymbolRefAttr>("bytes") || !inputs)
    return function.emitOpError("'mem.workspace' needs bytes: a count, or a "
                                "size function with its inputs");
  // Lowering keeps the attribute, but changes the arguments that it speaks of.
  if (llvm::none_of(function.getArgumentTypes(), llvm::IsaPred<WorkspaceType>))
    return success();
  for (Attribute input : inputs)
    if (!namesInput(input, function.getArgumentTypes()))
      return function.emitOpError()
             << "'mem.workspace' has the input " << input
             << ", which is no dimension or value of an argument";
  return success();
}

LogicalResult MemDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  if (attribute.getName() != kNeed && attribute.getName() != kWorkspace)
    return success();
  auto function = dyn_cast<FunctionOpInterface>(op);
  auto fields = dyn_cast<DictionaryAttr>(attribute.getValue());
  if (!function || !fields)
    return op->emitOpError() << "'" << attribute.getName().getValue()
                             << "' must be a dictionary on a function";
  return attribute.getName() == kNeed ? verifyNeed(function, fields)
                                      : verifyWorkspace(function, fields);
}

static LogicalResult verifyPlainLayout(Operation *op, MemRefType type) {
  if (!type.getLayout().isIdentity() || type.getMemorySpace())
    return op->emitOpError(
        "needs the identity layout and the default memory space");
  return success();
}

LogicalResult ViewOp::verify() {
  if (getSizes().size() != getType().getNumDynamicDims())
    return emitOpError() << "has " << getSizes().size() << " sizes for "
                         << getType().getNumDynamicDims()
                         << " dynamic dimensions";
  return verifyPlainLayout(*this, getType());
}

LogicalResult WrapOp::verify() {
  return verifyPlainLayout(*this, getBuffer().getType());
}

LogicalResult ScratchOp::verify() {
  auto function = (*this)->getParentOfType<FunctionOpInterface>();
  if (!function || !function->hasAttr(kNeed))
    return emitOpError("must be in a function with the attribute 'mem.need'");
  return success();
}
