"""Makes an access outside a buffer an error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, cf, vector

from flowir.analysis.aliases import root_of
from flowir.ir import Pass, build, run_pipeline, walk
from flowir.schedule.analysis.accesses import subview_parts
from flowir.schedule.analysis.expressions import Expr, expr, maximum
from flowir.schedule.analysis.facts import Facts, Prover, equal
from flowir.schedule.analysis.lifting import Emitter, Lifter, all_of
from flowir.schedule.analysis.names import name_of
from flowir.schedule.analysis.structure import executed_ops

_BUFFER_OPERAND = {
    "memref.load": 0,
    "memref.store": 1,
    "memref.atomic_rmw": 1,
    "memref.generic_atomic_rmw": 0,
    "memref.subview": 0,
    "memref.cast": 0,
    "memref.copy": 0,
    "vector.load": 0,
    "vector.store": 1,
    "vector.transfer_read": 0,
    "vector.transfer_write": 1,
    "vector.maskedload": 0,
    "vector.maskedstore": 0,
}
_AFFINE = ("affine.load", "affine.store", "affine.vector_load", "affine.vector_store")


@dataclass(frozen=True)
class GuardMemoryAccesses(Pass, flag="guard-memory-accesses"):
    """Assert that each load, store, subview, cast and copy of a memref stays inside it.

    A check is left out where loop bounds, branches and earlier assertions prove it. So a tile is
    checked once, at its subview, and the accesses in it cost nothing more.
    """

    def run(self, op: ir.Operation) -> None:
        for function in walk(op, "func.func"):
            if walk(function, _AFFINE):
                run_pipeline(function, ["lower-affine"])
            if walk(function, _BUFFER_OPERAND):
                guard = _Guard()
                for access in executed_ops(function):
                    if access.name in _BUFFER_OPERAND:
                        with ir.InsertionPoint(access), access.location:
                            guard.protect(access)


class _Guard:
    def __init__(self) -> None:
        # Only ops are added, so what has been lifted stays true.
        self._lift = Lifter(exact=True)
        self._facts = Facts(self._lift)

    def protect(self, op: ir.Operation) -> None:
        buffer = op.operands[_BUFFER_OPERAND[op.name]]
        if not isinstance(buffer.type, ir.MemRefType):
            return
        self._known, self._emit = Prover(self._facts.at(op)), Emitter()
        name, extents = name_of(root_of(buffer)), self._lift.dims(buffer)
        fault = f"an index into {name} is out of range"
        if op.name in ("memref.cast", "memref.copy"):
            conditions = self._same_shape(op, extents)
            fault = f"the two sides of a {op.name} differ"
        elif op.name == "memref.subview":
            conditions = map(self._strided, *subview_parts(op, self._lift), extents)
        else:
            conditions = self._indexed(op, buffer, extents)
        for axis, condition in enumerate(conditions):
            if condition is not None:
                cf.AssertOp(condition, f"{fault} in dimension {axis}")

    def _same_shape(self, op: ir.Operation, extents: Sequence[Expr]) -> Iterator[ir.Value | None]:
        other = op.result if op.name == "memref.cast" else op.operands[1]
        if isinstance(other.type, ir.MemRefType):
            for extent, size in zip(extents, self._lift.dims(other), strict=True):
                is_sure = self._known.proves(*equal(extent, size))
                yield None if is_sure else self._emit.compare("eq", extent, size)

    def _indexed(
        self, op: ir.Operation, buffer: ir.Value, extents: Sequence[Expr]
    ) -> Iterator[ir.Value | None]:
        indices = list(map(self._lift, op.opview.indices))
        sizes = _vector_sizes(op, buffer)
        for index, size, extent in zip(indices, sizes, extents, strict=True):
            if size is not None:
                yield self._span(index, expr(size), extent)
            elif op.name.startswith("vector.masked"):
                yield self._masked(op.opview.mask, index, extent)
            else:  # The transfer itself leaves out what is past the end.
                yield None if self._known.proves(index) else self._emit.compare("sge", index, 0)

    def _span(self, start: Expr, size: Expr, extent: Expr) -> ir.Value | None:
        if self._known.proves(start, size, extent - start - size):
            return None
        # Unsigned comparisons take in negative values, and these ones cannot overflow.
        compare = self._emit.compare
        if size == 1:
            return compare("ult", start, extent)
        return all_of([compare("ule", size, extent), compare("ule", start, extent - size)])

    def _strided(self, start: Expr, size: Expr, stride: Expr, extent: Expr) -> ir.Value | None:
        if stride == 1 or size == 1:
            return self._span(start, size, extent)
        compare, last = self._emit.compare, start + (size - 1) * stride
        if self._known.proves(start, size, stride, extent - last - 1, extent - start - 1):
            return None
        length = maximum(stride, stride * -1)
        reach = arith.MulUIExtendedOp(self._emit(size - 1), self._emit(length))
        inside = [compare("ult", x, extent) for x in (start, last, expr(reach.low))]
        inside += [compare("eq", expr(reach.high), 0), compare("sgt", size, 0)]
        return arith.ori(compare("eq", size, 0), all_of(inside))

    def _masked(self, mask: ir.Value, start: Expr, extent: Expr) -> ir.Value:
        lanes = ir.VectorType.get(mask.type.shape, ir.IndexType.get())
        first, limit = (vector.broadcast(lanes, self._emit(x)) for x in (start, extent))
        inside = arith.cmpi(arith.CmpIPredicate.ult, arith.addi(first, vector.step(lanes)), limit)
        fine = arith.select(mask, inside, build.constant(1, mask.type))
        return vector.reduction(mask.type.element_type, vector.CombiningKind.AND, fine)


def _vector_sizes(op: ir.Operation, buffer: ir.Value) -> list[int | None]:
    """How many elements an access takes along each dimension; None where it masks some."""
    sizes: list[int | None] = [1] * buffer.type.rank
    if op.name.startswith("memref.") or not sizes:
        return sizes
    if op.name.startswith("vector.masked"):
        return [*sizes[1:], None]
    moved = (op.result if op.name.endswith(("load", "read")) else op.operands[0]).type
    if not op.name.startswith("vector.transfer"):
        lanes = [] if moved == buffer.type.element_type else moved.shape
        return (sizes + lanes)[len(lanes) :]
    view = op.opview
    for lanes, result, in_bounds in zip(
        moved.shape, view.permutation_map.value.results, view.in_bounds, strict=False
    ):
        if isinstance(result := result.maybe_downcast(), ir.AffineDimExpr):
            sizes[result.position] = lanes if in_bounds.value and view.mask is None else None
    return sizes
