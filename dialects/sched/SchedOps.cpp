#include "Registration.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

using namespace mlir;

namespace flowir::sched {
struct Declarations : SideEffects::Resource::Base<Declarations> {
  StringRef getName() final { return "sched.declarations"; }
};
} // namespace flowir::sched

#include "sched/Dialect.h.inc"
#define GET_OP_CLASSES
#include "sched/Ops.h.inc"

#include "sched/Dialect.cpp.inc"
#define GET_OP_CLASSES
#include "sched/Ops.cpp.inc"

using namespace flowir::sched;

void SchedDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "sched/Ops.cpp.inc"
      >();
}

FLOWIR_REGISTER_DIALECT(flowir::sched::SchedDialect)

LogicalResult BlockOp::verifyRegions() {
  if (getBlockName().empty())
    return emitOpError("needs a name");
  if (!getInit().empty() && getReduction().empty())
    return emitOpError("has an init but no reduction axis");
  for (Operation &op : getAccesses().front()) {
    bool computesAddress =
        isMemoryEffectFree(&op) || hasSingleEffect<MemoryEffects::Read>(&op);
    if (!computesAddress && !isa<ReadOp, WriteOp>(op))
      return op.emitOpError("cannot be among a block's accesses, which may "
                            "only declare regions and compute their bounds");
  }
  return success();
}

template <typename RegionOp> static LogicalResult verifyRegion(RegionOp op) {
  if (op->getParentRegion() != &op.getParentOp().getAccesses())
    return op.emitOpError("must be among its block's accesses");
  size_t rank = op.getBuffer().getType().getRank();
  ArrayRef<int64_t> sizes = op.getStaticSizes();
  if (op.getOffsets().size() != rank || sizes.size() != rank)
    return op.emitOpError("needs an offset and a size for each of the "
                          "buffer's ")
           << rank << " dimensions";
  if (size_t(llvm::count_if(sizes, ShapedType::isDynamic)) !=
      op.getSizes().size())
    return op.emitOpError("needs one operand for each dynamic size");
  for (int64_t size : sizes)
    if (size < 0 && !ShapedType::isDynamic(size))
      return op.emitOpError("has the negative size ") << size;
  return success();
}

LogicalResult ReadOp::verify() { return verifyRegion(*this); }

LogicalResult WriteOp::verify() { return verifyRegion(*this); }
