"""Lift the body of a `flow.executable` to a `Kernel`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from flowir.analysis.shapes import result_shape
from flowir.ir import build, has_uses
from flowir.ir.generics import Generic, loops_in
from flowir.ir.slices import Slice, groups_of, padding_of
from flowir.ir.values import DYNAMIC
from flowir.kernel import structured, views
from flowir.kernel.body import Body, ScalarOp, as_index, position
from flowir.kernel.equations import SizeEquations
from flowir.kernel.expr import Apply, Constant, Expr, Scalar, Tensor, constant, forget_expressions
from flowir.kernel.index import ZERO, Index, Indices, product
from flowir.kernel.register_tile import Packing
from flowir.kernel.tensors import (
    Attention,
    Buffer,
    Computed,
    Kernel,
    PackedFactor,
    Reduction,
    Stage,
    StoredStep,
    WinogradTransform,
)
from flowir.support.dtypes import is_number

STEP = "flow.step"
"""On an op whose results a kernel is to store on its way: the number of that step."""


def can_lift(op: ir.Operation) -> bool:
    """Whether `lift` understands an op."""
    values = (*op.operands, *op.results)
    if not all(is_number(getattr(value.type, "element_type", value.type)) for value in values):
        return False
    if op.name == "linalg.generic":
        return len(op.results) > 0 and structured.is_liftable(Generic(op))
    if op.name == "linalg_ext.arg_compare":
        return structured.is_liftable_body(op.regions[0].blocks[0])
    if op.name == "tensor.pad":
        block = op.regions[0].blocks[0]
        return len(block.operations) == 1 and block.operations[0].operands[0].owner != block
    if op.name == "arith.constant" and isinstance(op.result.type, ir.ShapedType):
        return bool(getattr(op.attributes["value"], "is_splat", False))
    return op.name in _RULES or structured.is_scalar_op(op)


def lift(executable: ir.Operation, in_steps: bool = False) -> Kernel | None:
    """The kernel, or None if it holds an op that only the general path takes.

    Without `in_steps`, the results of an op that has `flow.step` are inlined like any others.
    Expressions of the kernel that was lifted before must not be used afterwards.
    """
    block = executable.regions[0].blocks[0]
    if not all(can_lift(op.operation) for op in list(block.operations)[:-1]):
        return None
    forget_expressions()
    sizes = SizeEquations()
    kernel = _Lifter(sizes, in_steps).lift(block)
    # The first reading learns which run-time sizes are equal, so that the second can cancel them.
    return _Lifter(sizes, in_steps).lift(block) if sizes.solved else kernel


class _Lifter:
    def __init__(self, sizes: SizeEquations, in_steps: bool) -> None:
        self.in_steps = in_steps
        self.steps: list[StoredStep] = []
        self.sizes = sizes
        self.tensors: dict[ir.Value, Tensor] = {}
        self.scalars: dict[ir.Value, Expr] = {}
        self.stages: list[Stage] = []

    def lift(self, block: ir.Block) -> Kernel:
        inputs = {}
        for number, argument in enumerate(block.arguments):
            if isinstance(argument.type, ir.ShapedType):
                shape = [
                    self.sizes.of(number, axis) if extent == DYNAMIC else Index.of(extent)
                    for axis, extent in enumerate(argument.type.shape)
                ]
                inputs[number] = self.tensors[argument] = Buffer(shape, argument.type.element_type)
            else:
                self.scalars[argument] = Scalar(number, argument.type)
        *ops, end = (op.operation for op in block.operations)
        for op in ops:
            if structured.is_scalar_op(op):
                self.scalars[op.result] = ScalarOp.read(op).evaluate(self.scalars, self.tensors)
                continue
            for result, tensor in zip(op.results, _RULES[op.name](self, op), strict=True):
                self.tensors[result] = tensor
                for extent, size in zip(result.type.shape, tensor.shape):
                    if extent != DYNAMIC:
                        self.sizes.equate(Index.of(extent), size)
            if self.in_steps and STEP in op.attributes:
                self.store(op)
        values = [self.tensors[value] for value in end.operands]
        stored: dict[Tensor, Buffer] = {b: b for step in self.steps for b in step.buffers}
        outputs = [stored.pop(value, Buffer(value.shape, value.element)) for value in values]
        sizes = {symbol: (key[0], key[1]) for key, symbol in self.sizes.symbols.items()}
        return Kernel(inputs, outputs, values, self.stages, sizes, self.steps)

    def store(self, op: ir.Operation) -> None:
        results = list(filter(has_uses, op.results))
        values = [self.tensors[result] for result in results]
        buffers = [Buffer(value.shape, value.element) for value in values]
        self.steps.append(StoredStep(op.attributes[STEP].value, values, buffers))
        self.tensors.update(zip(results, buffers))

    def shape(self, op: ir.Operation, signed: bool = False) -> Indices:
        """The shape of an op's one result."""
        shape = result_shape(op.result, self.dim, partial(self.index, signed=signed))
        assert shape is not None
        return tuple(shape)

    def dim(self, tensor: ir.Value, axis: int) -> Index:
        return self.tensors[tensor].shape[axis]

    def index(self, value: build.Size, signed: bool = False) -> Index:
        if isinstance(value, int):
            return Index.of(value)
        expr = self.scalars[value]
        if isinstance(expr, Scalar):
            return self.sizes.of(expr.number, None, signed)
        return as_index(expr)

    def indices(self, values: Sequence[build.Size], signed: bool = False) -> Indices:
        return tuple(self.index(value, signed) for value in values)

    def add(self, stage: Stage) -> list[Tensor]:
        self.stages.append(stage)
        return list(stage.results)

    def constant(self, op: ir.Operation) -> list[Tensor]:
        value = Constant(op.attributes["value"].get_splat_value())
        return [Computed(self.indices(op.result.type.shape), value.type, lambda _: value)]

    def empty(self, op: ir.Operation) -> list[Tensor]:
        element = op.result.type.element_type
        return [Computed(self.shape(op), element, lambda _: constant(0, element))]

    def cast(self, op: ir.Operation) -> list[Tensor]:
        source = self.tensors[op.operands[0]]
        return [Computed(self.shape(op), source.element, source.at, [(source, lambda at: at)])]

    def reshape(self, op: ir.Operation) -> list[Tensor]:
        source, shape, groups = self.tensors[op.operands[0]], self.shape(op), groups_of(op)
        if op.name == "tensor.expand_shape":
            for group, extent in zip(groups, source.shape):
                self.sizes.equate(product(shape[axis] for axis in group), extent)
        return [views.reshaped(source, shape, groups)]

    def slice(self, op: ir.Operation) -> list[Tensor]:
        view = Slice(op)
        source = self.tensors[view.whole]
        offsets, strides = self.indices(view.offsets), self.indices(view.strides, signed=True)
        return [views.sliced(source, self.shape(op), offsets, strides, view.kept_axes)]

    def pad(self, op: ir.Operation) -> list[Tensor]:
        source = self.tensors[op.operands[0]]
        low, high = (self.indices(side, signed=True) for side in padding_of(op))
        padding = self.scalars[op.regions[0].blocks[0].operations[0].operands[0]]
        return [views.padded(source, self.shape(op, signed=True), low, high, padding)]

    def concat(self, op: ir.Operation) -> list[Tensor]:
        axis = op.attributes["dim"].value
        sources = [self.tensors[operand] for operand in op.operands]
        for source in sources[1:]:
            for other, (left, right) in enumerate(zip(sources[0].shape, source.shape)):
                if other != axis:
                    self.sizes.equate(left, right)
        return [views.concatenated(sources, self.shape(op), axis)]

    def generic(self, op: ir.Operation) -> list[Tensor]:
        generic = Generic(op)
        operands = [self.tensors.get(operand) for operand in generic.operands]
        extents: dict[int, Index] = {}
        for loops, tensor in zip(generic.loops, operands):
            for loop, extent in zip(loops, tensor.shape if tensor else ()):
                if loop is not None:
                    self.sizes.equate(extents.setdefault(loop, extent), extent)
        body = Body(generic.block, self.scalars, self.tensors)
        first = generic.input_count
        inits = [self.tensors[operand] for operand in generic.operands[first:]]
        read = [generic.reads(number) for number in range(len(operands))]

        def loops_at(loops: Sequence[int | None], indices: Indices) -> Indices:
            known = dict(zip(loops, indices))
            return tuple(
                ZERO if loop in generic.unit_loops else known[loop]
                for loop in range(generic.loop_count)
            )

        def element(number: int, loops: Indices) -> Expr | None:
            tensor = operands[number]
            if tensor is None:
                return self.scalars[generic.operands[number]]
            if not read[number]:
                return None
            return tensor.at(structured.operand_indices(generic, number, loops))

        def step(row: Indices, at: Indices, accumulators: Sequence[Expr]) -> list[Expr]:
            loops = loops_at(generic.parallel + generic.reduced, row + at)
            return body([*(element(n, loops) for n in range(first)), *accumulators], loops)

        def compute(result: int, indices: Indices) -> Expr:
            loops = loops_at(generic.loops[first + result], indices)
            return body([element(n, loops) for n in range(len(operands))], loops)[result]

        def forward(operand: int, result: int, indices: Indices) -> Indices:
            loops = loops_at(generic.loops[operand], indices)
            return structured.operand_indices(generic, first + result, loops)

        if generic.reduced:
            order = {loop: at for at, loop in enumerate(generic.parallel)}
            placements = [
                tuple(order.get(n) if n is not None else None for n in loops)
                for loops in generic.loops[first:]
            ]
            rows = tuple(extents[loop] for loop in generic.parallel)
            depth = tuple(extents[loop] for loop in generic.reduced)
            packed = _packed(generic, operands)
            return self.add(Reduction(inits, rows, depth, placements, step, packed))
        carried = [
            (n, t) for n, t in enumerate(operands) if t and read[n] and generic.is_one_to_one(n)
        ]
        return [
            Computed(
                init.shape,
                init.element,
                partial(compute, result),
                [(tensor, partial(forward, n, result)) for n, tensor in carried],
                structured.is_costly(generic),
            )
            for result, init in enumerate(inits)
        ]

    def arg_compare(self, op: ir.Operation) -> list[Tensor]:
        source, value_init, index_init = (self.tensors[operand] for operand in op.operands[:3])
        axis = op.attributes["dimension"].value
        body = Body(op.regions[0].blocks[0], self.scalars, self.tensors)
        rows = source.shape[:axis] + source.shape[axis + 1 :]
        for extent, *others in zip(rows, value_init.shape, index_init.shape):
            for other in others:
                self.sizes.equate(extent, other)

        def step(row: Indices, at: Indices, accumulators: Sequence[Expr]) -> list[Expr]:
            winner, best = accumulators
            best, wins = body([source.at(row[:axis] + at + row[axis:]), best])
            here = position(at[0])
            if here.type != winner.type:
                here = Apply("arith.index_cast", winner.type, (here,))
            return [Apply("arith.select", winner.type, (wins, here, winner)), best]

        inits = [index_init, value_init]
        placement: tuple[int | None, ...] = tuple(range(len(rows)))
        stage = Reduction(inits, rows, (source.shape[axis],), [placement, placement], step)
        return self.add(stage)[: len(op.results)]

    def attention(self, op: ir.Operation) -> list[Tensor]:
        view = op.opview
        query, key, value, out = (
            self.tensors[operand] for operand in (view.query, view.key, view.value, view.output)
        )
        mask = None if view.mask is None else self.tensors[view.mask]
        *batch, rows, depth = query.shape
        keys, width = key.shape[-2], value.shape[-1]
        tails = [(key, keys, depth), (value, keys, width), (out, rows, width), (mask, rows, keys)]
        for tensor, *tail in tails:
            for expected, extent in zip((*batch, *tail), tensor.shape if tensor else ()):
                self.sizes.equate(expected, extent)
        zero = "zero_masked_rows" in op.attributes
        scale, cap = self.scalars[view.scale], None if view.softcap is None else view.softcap.value
        return self.add(Attention([out], query, key, value, scale, mask, zero, cap))

    def winograd(self, op: ir.Operation) -> list[Tensor]:
        source, *direct, out = (self.tensors[operand] for operand in op.operands)
        return self.add(WinogradTransform([out], source, "inverse" in op.attributes, *direct))


def _packed(generic: Generic, operands: Sequence[Tensor | None]) -> list[PackedFactor]:
    packings, inner, factors = Packing.recorded(generic.op), generic.reduced, []
    for number, (tensor, indices) in enumerate(zip(operands, generic.subscripts)):
        loops = dict.fromkeys(loop for index in indices for loop in loops_in(index))
        order = [inner.index(loop) for loop in loops if loop in inner]
        if tensor and number in packings and sorted(order) == list(range(len(inner))):
            factors.append(PackedFactor(tensor, packings[number], order))
    return factors


_RULES: dict[str, Callable[[_Lifter, ir.Operation], list[Tensor]]] = {
    "arith.constant": _Lifter.constant,
    "tensor.empty": _Lifter.empty,
    "tensor.cast": _Lifter.cast,
    "tensor.collapse_shape": _Lifter.reshape,
    "tensor.expand_shape": _Lifter.reshape,
    "tensor.extract_slice": _Lifter.slice,
    "tensor.pad": _Lifter.pad,
    "tensor.concat": _Lifter.concat,
    "linalg.generic": _Lifter.generic,
    "linalg_ext.arg_compare": _Lifter.arg_compare,
    "linalg_ext.attention": _Lifter.attention,
    "linalg_ext.winograd_transform": _Lifter.winograd,
}
