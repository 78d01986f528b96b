// Verifiers and custom syntax of the flow dialect.

#include "Registration.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "flow/Dialect.h.inc"
#define GET_OP_CLASSES
#include "flow/Ops.h.inc"

using namespace mlir;
using namespace flowir::flow;

static constexpr int64_t kUntied = -1;

using Operands = SmallVectorImpl<OpAsmParser::UnresolvedOperand>;

/// Parses `(dims(%a, %b))? (tied [0, -1])?`.
static ParseResult parseDimsAndTies(OpAsmParser &parser, Operands &dims,
                                    DenseI64ArrayAttr &ties,
                                    TypeRange resultTypes) {
  if (succeeded(parser.parseOptionalKeyword("dims")) &&
      parser.parseOperandList(dims, OpAsmParser::Delimiter::Paren))
    return failure();
  SmallVector<int64_t> numbers;
  if (failed(parser.parseOptionalKeyword("tied")))
    numbers.assign(resultTypes.size(), kUntied);
  else if (parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Square, [&] {
             return parser.parseInteger(numbers.emplace_back());
           }))
    return failure();
  ties = parser.getBuilder().getDenseI64ArrayAttr(numbers);
  return success();
}

static void printDimsAndTies(OpAsmPrinter &printer, Operation *,
                             ValueRange dims, DenseI64ArrayAttr ties,
                             TypeRange) {
  if (!dims.empty())
    printer << " dims(" << dims << ")";
  ArrayRef<int64_t> numbers = ties.asArrayRef();
  if (llvm::any_of(numbers, [](int64_t tie) { return tie != kUntied; })) {
    printer << " tied [";
    llvm::interleaveComma(numbers, printer);
    printer << "]";
  }
}

/// Whether one buffer can hold a tensor of either type.
static bool canShareBuffer(Type argument, RankedTensorType result) {
  auto tensor = dyn_cast<RankedTensorType>(argument);
  if (!tensor || tensor.getElementType() != result.getElementType())
    return false;
  return !tensor.hasStaticShape() || !result.hasStaticShape() ||
         tensor.getNumElements() == result.getNumElements();
}

static LogicalResult verifyDimsAndTies(Operation *op, TypeRange arguments,
                                       ValueRange dims,
                                       ArrayRef<int64_t> ties) {
  size_t dynamic = 0;
  for (Type type : op->getResultTypes())
    dynamic += cast<RankedTensorType>(type).getNumDynamicDims();
  if (dims.size() != dynamic)
    return op->emitOpError() << "has " << dims.size() << " dims, but its "
                             << "results have " << dynamic << " dynamic ones";
  if (ties.size() != op->getNumResults())
    return op->emitOpError() << "has " << ties.size() << " tied operands for "
                             << op->getNumResults() << " results";
  SmallVector<bool> taken(arguments.size());
  for (size_t result = 0; result < ties.size(); ++result) {
    int64_t tie = ties[result];
    if (tie == kUntied)
      continue;
    auto fail = [&] {
      return op->emitOpError()
             << "ties result " << result << " to argument " << tie;
    };
    if (tie < 0 || size_t(tie) >= arguments.size())
      return fail() << ", which does not exist";
    if (std::exchange(taken[tie], true))
      return fail() << ", which is already tied";
    Type type = op->getResult(result).getType();
    if (!canShareBuffer(arguments[tie], cast<RankedTensorType>(type)))
      return fail() << ", but " << type << " cannot be computed in "
                    << arguments[tie];
  }
  return success();
}

/// Checks that `found` and `expected` pair up by `fits`.
static LogicalResult verifyTypes(
    Operation *op, StringRef what, TypeRange found, TypeRange expected,
    bool (*fits)(Type, Type) = [](Type a, Type b) { return a == b; }) {
  if (found.size() != expected.size())
    return op->emitOpError() << "has " << found.size() << " " << what
                             << "s, but needs " << expected.size();
  for (size_t i = 0; i < found.size(); ++i)
    if (!fits(found[i], expected[i]))
      return op->emitOpError() << what << " " << i << " has type " << found[i]
                               << ", which does not match " << expected[i];
  return success();
}

/// Whether the types are one scalar type, or a buffer and a tensor it can hold.
static bool fitsAsBuffer(Type a, Type b) {
  if (!isa<ShapedType>(a) || !isa<ShapedType>(b))
    return a == b;
  return isa<MemRefType>(a) != isa<MemRefType>(b) &&
         getElementTypeOrSelf(a) == getElementTypeOrSelf(b) &&
         succeeded(verifyCompatibleShape(a, b));
}

static LogicalResult verifyReturn(Operation *op, Block &body,
                                  TypeRange results) {
  if (body.empty() || !isa<ReturnOp>(body.back()))
    return op->emitOpError("must end in 'flow.return'");
  return verifyTypes(&body.back(), "value", body.back().getOperandTypes(),
                     results);
}

static ExecutableOp findExecutable(Operation *op, FlatSymbolRefAttr callee,
                                   SymbolTableCollection &symbols) {
  auto executable = symbols.lookupNearestSymbolFrom<ExecutableOp>(op, callee);
  if (!executable)
    op->emitOpError() << "calls " << callee << ", which is no flow.executable";
  return executable;
}

ParseResult DispatchRegionOp::parse(OpAsmParser &parser,
                                    OperationState &state) {
  SmallVector<OpAsmParser::Argument> inner;
  SmallVector<OpAsmParser::UnresolvedOperand> dims;
  auto parseBinding = [&]() -> ParseResult {
    OpAsmParser::Argument &argument = inner.emplace_back();
    OpAsmParser::UnresolvedOperand outer;
    return failure(parser.parseArgument(argument) || parser.parseEqual() ||
                   parser.parseOperand(outer) ||
                   parser.parseColonType(argument.type) ||
                   parser.resolveOperand(outer, argument.type, state.operands));
  };
  Properties &properties = state.getOrAddProperties<Properties>();
  if (parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Paren,
                                     parseBinding) ||
      parser.parseOptionalArrowTypeList(state.types) ||
      parseDimsAndTies(parser, dims, properties.tied_operands, state.types) ||
      parser.resolveOperands(dims, parser.getBuilder().getIndexType(),
                             state.operands) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes))
    return failure();
  properties.operandSegmentSizes = {int32_t(inner.size()),
                                    int32_t(dims.size())};
  return parser.parseRegion(*state.addRegion(), inner);
}

void DispatchRegionOp::print(OpAsmPrinter &printer) {
  printer << "(";
  for (BlockArgument inner : getBody().getArguments())
    printer << (inner.getArgNumber() ? ", " : "") << inner << " = "
            << getOperand(inner.getArgNumber()) << " : " << inner.getType();
  printer << ")";
  printer.printOptionalArrowTypeList(getResultTypes());
  printDimsAndTies(printer, *this, getResultDims(), getTiedOperandsAttr(), {});
  printer.printOptionalAttrDictWithKeyword(
      (*this)->getDiscardableAttrDictionary().getValue());
  printer << " ";
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

LogicalResult DispatchRegionOp::verify() {
  if (failed(verifyTypes(*this, "block argument", getBody().getArgumentTypes(),
                         getArguments().getTypes())))
    return failure();
  return verifyDimsAndTies(*this, getArguments().getTypes(), getResultDims(),
                           getTiedOperands());
}

LogicalResult DispatchRegionOp::verifyRegions() {
  return verifyReturn(*this, getBody().front(), getResultTypes());
}

ParseResult ExecutableOp::parse(OpAsmParser &parser, OperationState &state) {
  auto buildType = [](Builder &builder, ArrayRef<Type> arguments,
                      ArrayRef<Type> results,
                      function_interface_impl::VariadicFlag, std::string &) {
    return builder.getFunctionType(arguments, results);
  };
  return function_interface_impl::parseFunctionOp(
      parser, state, /*allowVariadic=*/false,
      getFunctionTypeAttrName(state.name), buildType,
      getArgAttrsAttrName(state.name), getResAttrsAttrName(state.name));
}

void ExecutableOp::print(OpAsmPrinter &printer) {
  function_interface_impl::printFunctionOp(
      printer, *this, /*isVariadic=*/false, getFunctionTypeAttrName(),
      getArgAttrsAttrName(), getResAttrsAttrName());
}

LogicalResult ExecutableOp::verifyRegions() {
  return verifyReturn(*this, getBody().front(), getResultTypes());
}

LogicalResult DispatchOp::verify() {
  return verifyDimsAndTies(*this, getArguments().getTypes(), getResultDims(),
                           getTiedOperands());
}

LogicalResult DispatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  ExecutableOp callee = findExecutable(*this, getCalleeAttr(), symbols);
  if (!callee ||
      failed(verifyTypes(*this, "argument", getArguments().getTypes(),
                         callee.getArgumentTypes())))
    return failure();
  return verifyTypes(*this, "result", getResultTypes(),
                     callee.getResultTypes());
}

LogicalResult ExternalCallOp::verify() {
  return verifyDimsAndTies(*this, getArguments().getTypes(), getResultDims(),
                           getTiedOperands());
}

LogicalResult ExternalCallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto callee = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(
      *this, getCalleeAttr());
  if (!callee || callee.getNumResults() != 0)
    return emitOpError() << "calls " << getCalleeAttr()
                         << ", which is no function without results";
  SmallVector<Type> passed(getArguments().getTypes());
  llvm::append_range(passed, getResultTypes());
  return verifyTypes(*this, "buffer", passed, callee.getArgumentTypes(),
                     fitsAsBuffer);
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  ExecutableOp callee = findExecutable(*this, getCalleeAttr(), symbols);
  if (!callee ||
      failed(verifyTypes(*this, "argument", getArguments().getTypes(),
                         callee.getArgumentTypes(), fitsAsBuffer)))
    return failure();
  return verifyTypes(*this, "output", getOutputs().getTypes(),
                     callee.getResultTypes(), fitsAsBuffer);
}

#include "flow/Dialect.cpp.inc"
#define GET_OP_CLASSES
#include "flow/Ops.cpp.inc"

void FlowDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "flow/Ops.cpp.inc"
      >();
}

FLOWIR_REGISTER_DIALECT(FlowDialect)
