"""Run-time checks of what an op needs of its shapes and indices, unless it is already certain."""

from collections import ChainMap
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce

from mlir import ir
from mlir.dialects import affine, arith, cf

from flowir.ir import build
from flowir.ir.generics import Generic, loops_in
from flowir.ir.slices import Slice, groups_of, padding_of
from flowir.passes.input.checks import MOST_ELEMENTS
from flowir.passes.input.shapes.sizes import Shape, Sizes
from flowir.symbolic.polynomial import Size, product

_Predicate = arith.CmpIPredicate


class Guards:
    """Emits `cf.assert` ops at the insertion point, and records what they establish."""

    def __init__(self, sizes: Sizes, emit: bool) -> None:
        """Without `emit`, the asserts are taken to be there already."""
        self.sizes, self.facts, self.emit = sizes, sizes.facts, emit
        self.emitted: ChainMap[object, bool] = ChainMap()

    def equal(self, a: Size, b: Size, message: str) -> None:
        if not self.facts.equal(self.facts.normal(a), self.facts.normal(b)):
            self._assert(_Predicate.eq, a, b, message)
            self.facts.learn_equal(a, b)

    def at_most(self, a: Size, b: Size, message: str, unless_zero: Sequence[Size] = ()) -> None:
        excuses = [size for size in unless_zero if self.facts.range(size)[0] <= 0]
        if self.facts.at_most(a, b) or 0 in excuses:
            return
        self._assert(_Predicate.sle, a, b, message, excuses)
        if not excuses:
            self.facts.learn_at_most(a, b)

    def inside(
        self, index: Size, size: Size, message: str, unless_zero: Sequence[Size] = ()
    ) -> None:
        self.at_most(0, index, message, unless_zero)
        self.at_most(index, size - 1, message, unless_zero)

    def allocatable(self, shape: Sequence[Size]) -> None:
        """No size is negative, and the element count does not overflow."""
        message = "a tensor would have more than 2^48 elements"
        for size in shape:
            self.at_most(0, size, "a tensor would have a negative size")
        count = self.facts.normal(product(shape))
        if self.emit and self.facts.range(count)[1] > MOST_ELEMENTS and count not in self.emitted:
            self.emitted[count] = True
            # In floating point, where the product cannot wrap around.
            i64, f64 = ir.IntegerType.get_signless(64), ir.F64Type.get()
            factors = [arith.index_cast(i64, self.sizes.value(size)) for size in shape if size != 1]
            total = reduce(arith.mulf, [arith.sitofp(f64, factor) for factor in factors])
            limit = build.constant(MOST_ELEMENTS, f64)
            cf.AssertOp(arith.cmpf(arith.CmpFPredicate.OLE, total, limit), message)
        self.facts.learn_count(count, MOST_ELEMENTS)

    def _assert(
        self, predicate: int, a: Size, b: Size, message: str, excuses: Sequence[Size] = ()
    ) -> None:
        key = (predicate, self.facts.normal(a), self.facts.normal(b), *excuses)
        if self.emit and key not in self.emitted:
            self.emitted[key] = True
            value = self.sizes.value
            cases = [arith.cmpi(predicate, value(a), value(b))]
            cases += [arith.cmpi(_Predicate.eq, value(size), value(0)) for size in excuses]
            cf.AssertOp(reduce(arith.ori, cases), message)

    def agree(self, op: ir.Operation, labels: Sequence[Sequence[object]]) -> dict[object, Size]:
        """Dimensions of the operands that have the same label are equal. None is no label."""
        first: dict[object, tuple[Size, str]] = {}
        for number, (operand, axes) in enumerate(zip(op.operands, labels, strict=True)):
            for axis, (size, label) in enumerate(zip(self.sizes.shape(operand), axes, strict=True)):
                if label is None:
                    continue
                here = f"dimension {axis} of operand {number}"
                expected, there = first.setdefault(label, (size, here))
                if size != expected:
                    self.equal(expected, size, f"shapes do not agree: {here} must equal {there}")
        return {label: self.facts.normal(size) for label, (size, _) in first.items()}

    def generic(self, generic: Generic) -> list[Size]:
        """Returns the size of each loop."""
        by_loop = self.agree(generic.op, generic.loops)
        loops = [by_loop[loop] for loop in range(generic.loop_count)]
        for number, axes in enumerate(generic.loops):
            for axis, loop in enumerate(axes):
                if loop is None:
                    size = self.sizes.shape(generic.operands[number])[axis]
                    message = f"dimension {axis} of operand {number} is too small for its index"
                    self._covers(size, generic.subscripts[number][axis], loops, message)
        return loops

    def _covers(self, size: Size, expr: ir.AffineExpr, loops: list[Size], message: str) -> None:
        if ends := _linear_ends(expr, loops):
            self.at_most(0, ends[0], message, loops)
            self.at_most(ends[1], size - 1, message, loops)
            return
        if not self.emit:
            return
        # With a division or remainder the extremes can be anywhere, so try every index.
        value, used = self.sizes.value, loops_in(expr)
        counts, limit = [value(loop) for loop in loops], value(size)
        with ExitStack() as stack:
            indices = [
                stack.enter_context(
                    build.for_range(0, count if loop in used else arith.minui(count, value(1)))
                )
                for loop, count in enumerate(counts)
            ]
            index = affine.apply(ir.AffineMap.get(len(loops), 0, [expr]), indices)
            cf.AssertOp(arith.cmpi(_Predicate.ult, index, limit), message)

    def other(self, op: ir.Operation) -> None:
        """Any op but a generic or a `tensor.reshape`."""
        name, operands, shape, of = op.name, list(op.operands), self.sizes.shape, self.sizes.of
        if name.startswith("linalg_ext.") and name != "linalg_ext.yield":
            self._linalg_ext(op, [shape(operand) for operand in operands])
        elif name in ("tensor.extract", "tensor.insert"):
            source, *indices = operands[name == "tensor.insert" :]
            for index, size in zip(indices, shape(source), strict=True):
                self.inside(of(index), size, f"index of {name} is out of range")
        elif name in ("tensor.extract_slice", "tensor.insert_slice"):
            self._slice(Slice(op), name)
        elif name == "tensor.dim":
            self.inside(of(operands[1]), operands[0].type.rank, "tensor.dim has no such dimension")
        elif name == "tensor.pad":
            for amount in (of(amount) for side in padding_of(op) for amount in side):
                self.inside(amount, MOST_ELEMENTS, "padding is negative or too large")
        elif name == "tensor.concat":
            joined = op.attributes["dim"].value
            axes = [None if axis == joined else axis for axis in range(op.result.type.rank)]
            self.agree(op, [axes] * len(operands))
        if name.startswith("tensor.") and len(op.results) == 1:
            if (sizes := self.sizes.result_shape(op.result)) is not None:
                self._result(op, sizes)
                self.sizes.define_shape(op.result, sizes)

    def _result(self, op: ir.Operation, sizes: Sequence[Size]) -> None:
        self.has_type(op, sizes)
        if op.name in ("tensor.empty", "tensor.pad", "tensor.concat", "tensor.expand_shape"):
            self.allocatable(sizes)
        if op.name == "tensor.expand_shape":
            message = "tensor.expand_shape would change the number of elements"
            for size, group in zip(self.sizes.shape(op.operands[0]), groups_of(op), strict=True):
                self.equal(size, product(sizes[axis] for axis in group), message)

    def has_type(self, op: ir.Operation, sizes: Sequence[Size]) -> None:
        """The static sizes of the result's type are right."""
        for axis, (static, size) in enumerate(zip(op.result.type.shape, sizes, strict=True)):
            if static >= 0 and static != size:
                self.equal(static, size, f"dimension {axis} of {op.name}'s result must be {static}")

    def _slice(self, view: Slice, name: str) -> None:
        of, message = self.sizes.of, f"{name} is out of range"
        columns = (map(of, column) for column in (view.offsets, view.sizes, view.strides))
        for whole, offset, size, stride in zip(self.sizes.shape(view.whole), *columns, strict=True):
            self.at_most(0, offset, message)
            self.at_most(0, size, message)
            if stride == 1:
                self.at_most(offset, whole - size, message)
                continue
            # The first three keep the last index from wrapping around.
            self.at_most(size, MOST_ELEMENTS if stride == 0 else whole, message)
            self.at_most(stride, whole, message, [size, size - 1])
            self.at_most(-whole, stride, message, [size, size - 1])
            self.at_most(offset, whole - 1, message, [size])
            self.inside(offset + (size - 1) * stride, whole, message, [size])
        if name == "tensor.insert_slice":
            for size, expected in zip(self.sizes.shape(view.part), view.kept_sizes, strict=True):
                self.equal(size, of(expected), f"{name}'s source does not have the slice's sizes")

    def _linalg_ext(self, op: ir.Operation, shapes: list[Shape]) -> None:
        axes = list(range(len(shapes[0])))
        if op.name == "linalg_ext.attention":
            ends = ["MD", "ND", "NE", "", *["MN"] * (len(shapes) - 5), "ME"]
            self.agree(op, [[*axes[:-2], *end] if end else [] for end in ends])
        elif op.name == "linalg_ext.scatter":
            within = [None] * (len(axes) - 1)
            found = self.agree(op, [["U", *within], ["U", "depth"], [None] * len(shapes[2])])
            depth = len(op.attributes["dimension_map"])
            self.equal(found["depth"], depth, f"scatter needs {depth} indices for each update")
        else:
            along = op.attributes["dimension"].value
            row = [*axes[:along], *axes[along + 1 :]]
            if op.name == "linalg_ext.topk":
                kept = [*axes[:along], "K", *axes[along + 1 :]]
                found = self.agree(op, [axes, kept, kept])
                self.at_most(
                    found["K"], found[along], "top-k asks for more elements than there are"
                )
            else:
                self.agree(op, [axes, axes if op.name == "linalg_ext.scan" else row, row])


def _linear_ends(expr: ir.AffineExpr, loops: list[Size]) -> tuple[Size, Size] | None:
    """The least and greatest value of a sum of multiples of different loops."""
    if isinstance(expr, ir.AffineConstantExpr):
        return expr.value, expr.value
    if isinstance(expr, ir.AffineDimExpr):
        return 0, loops[expr.position] - 1
    if not isinstance(expr, ir.AffineAddExpr | ir.AffineMulExpr):
        return None
    left, right = _linear_ends(expr.lhs, loops), _linear_ends(expr.rhs, loops)
    if left is None or right is None or loops_in(expr.lhs) & loops_in(expr.rhs):
        return None
    if isinstance(expr, ir.AffineAddExpr):
        return left[0] + right[0], left[1] + right[1]
    first, last = (end * expr.rhs.value for end in left)
    return (first, last) if expr.rhs.value >= 0 else (last, first)
