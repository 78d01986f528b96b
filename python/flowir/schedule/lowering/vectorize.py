"""Runs the iterations of the loops that `vectorize` marked as the lanes of vectors."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, vector

from flowir.ir import Pass, build, clone, erase, walk
from flowir.ir.queries import used_values
from flowir.ir.values import DYNAMIC
from flowir.schedule.analysis.accesses import indices_of, trip_count
from flowir.schedule.analysis.expressions import expr
from flowir.schedule.analysis.lifting import Lifter
from flowir.schedule.analysis.structure import (
    body_of,
    is_speculatable,
    kind_of,
    statements,
    variable_of,
)
from flowir.schedule.intrinsics.matching import strides_of
from flowir.schedule.primitives.kinds import VECTORIZE, check_lanes, refusing_at
from flowir.schedule.primitives.nests import check_plain


@dataclass(frozen=True)
class VectorizeLoops(Pass, flag="sched-vectorize-loops", needs="loops"):
    """Replace each loop with `sched.kind = "vectorize"` by its body on vectors.

    Arithmetic, contiguous accesses, and loops and branches that all lanes agree on work on whole
    vectors. Any other op runs lane by lane. Dependences are for `--sched-check` to check.
    """

    def run(self, op: ir.Operation) -> None:
        for loop in reversed(walk(op, "scf.for")):
            if kind_of(loop) != VECTORIZE:
                continue
            with refusing_at(loop):
                check_plain(loop)
                check_lanes(loop)
            if lanes := trip_count(loop, Lifter()).constant:
                with ir.InsertionPoint(loop), loop.location:
                    _Widener(loop, lanes).block(body_of(loop))
            erase(loop)


class _Widener:
    def __init__(self, loop: ir.Operation, lanes: int) -> None:
        self._lanes = lanes
        self._lift = Lifter()
        self._variable = variable_of(loop)
        start, _, step = loop.operands
        self._step = self._lift(step).constant
        self._scalars = {self._variable: start}
        """The values that all lanes share, and for some of the others their first lane."""
        self._vectors: dict[ir.Value, ir.Value] = {}
        """The values that differ between lanes."""
        offsets = arith.muli(vector.step(self._type(step)), self._vector(step))
        self._vectors[self._variable] = arith.addi(self._vector(start), offsets)

    def _type(self, value: ir.Value) -> ir.Type:
        return ir.VectorType.get([self._lanes], value.type)

    def _scalar(self, value: ir.Value) -> ir.Value:
        return self._scalars.get(value, value)

    def _vector(self, value: ir.Value) -> ir.Value:
        if value in self._vectors:
            return self._vectors[value]
        return vector.broadcast(self._type(value), self._scalar(value))

    def _has_first_lane(self, value: ir.Value) -> bool:
        return value in self._scalars or value not in self._vectors

    def block(self, block: ir.Block) -> None:
        for op in statements(block):
            with op.location:
                self._op(op)

    def _op(self, op: ir.Operation) -> None:
        varying = [x for x in used_values(op) if x in self._vectors]
        is_uniform = not any(operand in self._vectors for operand in op.operands)
        if not varying:
            clone(op, self._scalars)
        elif op.name == "memref.load" and self._is_contiguous(op, op.operands[0]):
            buffer, *indices = map(self._scalar, op.operands)
            self._vectors[op.result] = vector.load(self._type(op.result), buffer, indices)
        elif op.name == "memref.store" and self._is_contiguous(op, op.operands[1]):
            _, buffer, *indices = map(self._scalar, op.operands)
            vector.store(self._vector(op.operands[0]), buffer, indices)
        elif op.name.startswith(("arith.", "math.")) and is_speculatable(op):
            self._elementwise(op)
        elif op.name == "scf.for" and is_uniform and not len(op.results):
            self._loop(op)
        elif op.name == "scf.if" and not len(op.results):
            self._branch(op, varying, is_uniform)
        else:
            self._lane_by_lane(op, varying)

    def _is_contiguous(self, op: ir.Operation, buffer: ir.Value) -> bool:
        indices, element = indices_of(op), buffer.type.element_type
        # Vectors of other widths are packed in memory, and buffers are not.
        is_whole = isinstance(element, ir.IndexType) or element.width in (8, 16, 32, 64)
        if not is_whole or (strides_of(buffer.type) or [0])[-1] != 1 or self._step != 1:
            return False
        offsets = list(map(self._lift, indices))
        offsets[-1] -= expr(self._variable)
        moves = any(value in self._vectors for offset in offsets for value in offset.values())
        return not moves and all(map(self._has_first_lane, indices))

    def _elementwise(self, op: ir.Operation) -> None:
        attributes = dict(op.attributes.items())
        types, operands = list(map(self._type, op.results)), list(map(self._vector, op.operands))
        wide = ir.Operation.create(op.name, types, operands, attributes)
        self._vectors.update(zip(op.results, wide.results, strict=True))
        if all(map(self._has_first_lane, op.operands)):
            clone(op, self._scalars)

    def _loop(self, op: ir.Operation) -> None:
        with build.for_range(*map(self._scalar, op.operands)) as variable:
            for name in op.attributes:
                variable.owner.owner.attributes[name] = op.attributes[name]
            self._scalars[variable_of(op)] = variable
            self.block(body_of(op))

    def _branch(self, op: ir.Operation, varying: list[ir.Value], is_uniform: bool) -> None:
        def otherwise() -> None:
            if not is_uniform:
                return self._lane_by_lane(op, varying)
            for block in op.regions[1].blocks:
                self.block(block)

        condition = op.operands[0]
        if is_uniform:
            taken = self._scalar(condition)
        else:
            taken = vector.reduction(
                condition.type, vector.CombiningKind.AND, self._vector(condition)
            )
        build.if_else(taken, [], lambda: self.block(body_of(op)), otherwise)

    def _lane_by_lane(self, op: ir.Operation, varying: list[ir.Value]) -> None:
        position = [DYNAMIC]

        def one_lane(lane: ir.Value, results: list[ir.Value]) -> list[ir.Value]:
            lanes = {x: vector.extract(self._vectors[x], [lane], position) for x in varying}
            copy = clone(op, self._scalars | lanes)
            pairs = zip(copy.results, results, strict=True)
            return [vector.insert(value, whole, [lane], position) for value, whole in pairs]

        initial = [build.constant(0, self._type(result)) for result in op.results]
        results = build.for_carrying(0, self._lanes, 1, initial, one_lane)
        self._vectors.update(zip(op.results, results, strict=True))
