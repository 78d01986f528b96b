// The linalg_ext dialect: registration and verifiers.

#include "Registration.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "llvm/ADT/DenseSet.h"

#include "linalg_ext/Dialect.h.inc"

#define GET_OP_CLASSES
#include "linalg_ext/Ops.h.inc"

#include "linalg_ext/Dialect.cpp.inc"

#define GET_OP_CLASSES
#include "linalg_ext/Ops.cpp.inc"

void flowir::linalg_ext::LinalgExtDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "linalg_ext/Ops.cpp.inc"
      >();
}

FLOWIR_REGISTER_DIALECT(flowir::linalg_ext::LinalgExtDialect)

using namespace mlir;
using namespace flowir::linalg_ext;

namespace {

using Shape = SmallVector<int64_t>;

ShapedType shaped(Value value) { return cast<ShapedType>(value.getType()); }

Type element(Value value) { return shaped(value).getElementType(); }

Shape shapeWithout(Value value, int64_t dimension) {
  Shape shape(shaped(value).getShape());
  shape.erase(shape.begin() + dimension);
  return shape;
}

/// A dynamic size matches any other; the input phase checks it at run time.
LogicalResult verifyShape(Operation *op, StringRef name, Value value,
                          ArrayRef<int64_t> shape, Type elementType) {
  if (element(value) == elementType &&
      succeeded(verifyCompatibleShape(shaped(value).getShape(), shape)))
    return success();
  return op->emitOpError() << "expects " << name << " to match "
                           << RankedTensorType::get(shape, elementType)
                           << ", got " << value.getType();
}

LogicalResult verifyDimension(Operation *op, int64_t dimension, Value input) {
  int64_t rank = shaped(input).getRank();
  if (dimension >= 0 && dimension < rank)
    return success();
  return op->emitOpError() << "dimension " << dimension
                           << " is out of range for rank " << rank;
}

LogicalResult verifyBody(Operation *op, ArrayRef<Type> arguments,
                         ArrayRef<Type> yielded) {
  Block &body = op->getRegion(0).front();
  if (!llvm::equal(body.getArgumentTypes(), arguments))
    return op->emitOpError() << "expects its region to take " << arguments;
  auto yield = body.empty() ? YieldOp() : dyn_cast<YieldOp>(body.back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), yielded))
    return op->emitOpError() << "expects its region to yield " << yielded;
  return success();
}

/// Whether both sizes are known and the first is larger.
bool exceeds(int64_t size, int64_t limit) {
  return ShapedType::isStatic(size) && ShapedType::isStatic(limit) &&
         size > limit;
}

} // namespace

LogicalResult AttentionOp::verify() {
  int64_t rank = shaped(getQuery()).getRank();
  if (rank < 2)
    return emitOpError("expects a query of rank 2 or more");
  if (auto cap = getSoftcap();
      cap && (!cap->isFiniteNonZero() || cap->isNegative()))
    return emitOpError("expects a positive, finite softcap");

  // Each operand ends in two of the sizes M, N, D and E, after the batch sizes.
  // The first static size seen for each is what later operands must match.
  enum { M, N, D, E };
  Shape batch(rank - 2, ShapedType::kDynamic), sizes(4, ShapedType::kDynamic);
  Type sum = getScale().getType(), factor = element(getQuery());
  if (!sum.isF32() || !(factor.isF16() || factor.isBF16()))
    factor = sum;
  auto check = [&](StringRef name, Value value, int rows, int columns,
                   Type type) {
    Shape expected(batch);
    expected.append({sizes[rows], sizes[columns]});
    if (failed(verifyShape(*this, name, value, expected, type)))
      return false;
    for (auto [i, size] : llvm::enumerate(shaped(value).getShape()))
      if (ShapedType::isStatic(size))
        (i < batch.size() ? batch[i]
                          : sizes[i == batch.size() ? rows : columns]) = size;
    return true;
  };
  return success(check("query", getQuery(), M, D, factor) &&
                 check("key", getKey(), N, D, factor) &&
                 check("value", getValue(), N, E, factor) &&
                 (!getMask() || check("mask", getMask(), M, N, sum)) &&
                 check("output", getOutput(), M, E, sum));
}

LogicalResult ArgCompareOp::verify() {
  if (failed(verifyDimension(*this, getDimension(), getInput())))
    return failure();
  if (getValue() && getValue().getType() != getValueInit().getType())
    return emitOpError("expects the value result to have value_init's type");
  Shape shape = shapeWithout(getInput(), getDimension());
  if (failed(verifyShape(*this, "value_init", getValueInit(), shape,
                         element(getInput()))))
    return failure();
  return verifyShape(*this, "index_init", getIndexInit(), shape,
                     element(getIndexInit()));
}

LogicalResult ArgCompareOp::verifyRegions() {
  Type type = element(getInput());
  return verifyBody(*this, {type, type},
                    {type, IntegerType::get(getContext(), 1)});
}

LogicalResult TopkOp::verify() {
  int64_t dimension = getDimension();
  if (failed(verifyDimension(*this, dimension, getInput())))
    return failure();
  Shape shape(shaped(getInput()).getShape());
  int64_t length = std::exchange(shape[dimension], ShapedType::kDynamic);
  if (failed(verifyShape(*this, "values_init", getValuesInit(), shape,
                         element(getInput()))))
    return failure();
  shape[dimension] = shaped(getValuesInit()).getDimSize(dimension);
  if (exceeds(shape[dimension], length))
    return emitOpError() << "cannot take " << shape[dimension] << " of "
                         << length << " elements";
  return verifyShape(*this, "indices_init", getIndicesInit(), shape,
                     element(getIndicesInit()));
}

LogicalResult TopkOp::verifyRegions() {
  Type type = element(getInput());
  return verifyBody(*this, {type, type}, {IntegerType::get(getContext(), 1)});
}

LogicalResult ScanOp::verify() {
  Type running = element(getOutput());
  if (failed(verifyDimension(*this, getDimension(), getInput())) ||
      failed(verifyShape(*this, "output", getOutput(),
                         shaped(getInput()).getShape(), running)))
    return failure();
  return verifyShape(*this, "accumulator", getAccumulator(),
                     shapeWithout(getInput(), getDimension()), running);
}

LogicalResult ScanOp::verifyRegions() {
  Type running = element(getOutput());
  return verifyBody(*this, {running, element(getInput())}, {running});
}

LogicalResult ScatterOp::verify() {
  ArrayRef<int64_t> updates = shaped(getUpdates()).getShape();
  ArrayRef<int64_t> original = shaped(getOriginal()).getShape();
  if (updates.empty() || updates.size() > original.size() + 1)
    return emitOpError("expects updates to be a list of slices of original");
  for (auto [slice, whole] :
       llvm::zip(llvm::reverse(updates.drop_front()), llvm::reverse(original)))
    if (exceeds(slice, whole))
      return emitOpError("has a slice that is larger than original");

  llvm::SmallDenseSet<int64_t> seen;
  for (int64_t dimension : getDimensionMap()) {
    if (failed(verifyDimension(*this, dimension, getOriginal())))
      return failure();
    if (!seen.insert(dimension).second)
      return emitOpError() << "maps dimension " << dimension << " twice";
  }
  return verifyShape(*this, "indices", getIndices(),
                     {updates.front(), static_cast<int64_t>(seen.size())},
                     element(getIndices()));
}

LogicalResult ScatterOp::verifyRegions() {
  Type type = element(getOriginal());
  return verifyBody(*this, {element(getUpdates()), type}, {type});
}

LogicalResult WinogradTransformOp::verify() {
  Value image = getInverse() ? getOutput() : getSource();
  Value tiles = getInverse() ? getSource() : getOutput();
  ArrayRef<int64_t> sizes = shaped(image).getShape();
  if (sizes.size() != 4)
    return emitOpError("expects an image of rank 4");
  int64_t any = ShapedType::kDynamic;
  if (failed(verifyShape(*this, "the tiles", tiles,
                         {sizes[0], any, any, 6, 6, sizes[3]}, element(image))))
    return failure();
  for (int axis : {1, 2}) {
    int64_t count = shaped(tiles).getDimSize(axis);
    if (getInverse() && ShapedType::isStatic(count) &&
        exceeds(sizes[axis], 4 * count))
      return emitOpError("has too few tiles to cover the image");
  }
  ValueRange direct = getDirect();
  if (direct.empty())
    return success();
  if (!getInverse() || direct.size() != 2)
    return emitOpError(
        "expects `direct` to give an inverse an image and a filter");
  if (failed(verifyShape(*this, "the direct image", direct[0],
                         {sizes[0], any, any, any}, element(image))))
    return failure();
  return verifyShape(*this, "the filter", direct[1],
                     {3, 3, shaped(direct[0]).getDimSize(3), sizes[3]},
                     element(image));
}
