"""Emit expressions and indices as scalar or vector ops on flat buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from mlir import ir
from mlir.dialects import arith, builtin, cf, memref, vector

from flowir.ir import build
from flowir.ir.constants import may_trap_as_divisor
from flowir.kernel import expr as ex
from flowir.kernel.arithmetic import (
    Values,
    converted,
    create,
    is_vector,
    lane_of,
    multiply_add,
    same,
    storage_type,
)
from flowir.kernel.expr import Tensor
from flowir.kernel.index import Atom, Data, Index, Indices, Quotient, Var
from flowir.kernel.tensors import Buffer, Kernel

_DIVISIONS = ("arith.div", "arith.rem", "arith.ceildiv", "arith.floordiv")


def _depth(monomial: tuple[Atom, ...]) -> float:
    if not monomial:
        return math.inf
    return max([variable.key[1] for atom in monomial for variable in atom.variables] or [0])


class Emitter:
    """Emits at the current insertion point, and remembers what is in scope.

    A value is a vector exactly if it depends on the lane variable. Every region that is built
    with an emitter must be inside `scope()`.
    """

    scratch_alignment: int | None = None

    def __init__(self, entry: ir.Block, has_fma: bool = True) -> None:
        self.has_fma = has_fma
        self.buffers: dict[Tensor, ir.Value] = {}
        """The flat memref of each tensor that is in memory."""
        self.known: dict[Any, ir.Value] = {}
        """The value of each expression, index and variable that is in scope."""
        self.readers: dict[Tensor, Callable[[ex.Element], ir.Value]] = {}
        """How to read tensors that a generator holds somewhere of its own."""
        self.lane: Var | None = None
        self.width = 1
        self.mask: ir.Value | None = None
        self.index_type = ir.IndexType.get()
        self._entry = entry
        self._scratch: list[ir.Value] = []
        self._constants: dict[tuple[str, ir.Type], ir.Value] = {}

    @contextmanager
    def kernel(self, kernel: Kernel) -> Iterator[None]:
        """Bind the entry block's arguments, operands and then results. Free scratch at the end."""
        arguments = list(self._entry.arguments)
        for symbol, (number, axis) in kernel.sizes.items():
            argument = arguments[number]
            size = argument if axis is None else build.index(build.dim(argument, axis))
            self.known[symbol.variable] = size
        first_output = len(arguments) - len(kernel.outputs)
        tensors = {**kernel.inputs, **dict(enumerate(kernel.outputs, first_output))}
        for number, argument in enumerate(arguments):
            if number in tensors:
                self.buffers[tensors[number]] = self._flatten(argument, tensors[number])
            else:
                self.known[number] = argument
        yield
        self.free_scratch()

    def free_scratch(self) -> None:
        for buffer in self._scratch:
            memref.DeallocOp(buffer)

    def shape_of(self, buffer: ir.Value) -> Indices:
        sizes = build.dims(buffer)
        return tuple(Index.of(size) if isinstance(size, int) else self.bind(size) for size in sizes)

    def view(self, buffer: ir.Value, shape: Indices, element: ir.Type) -> Buffer:
        """A contiguous memref as a tensor of any shape that fits it."""
        tensor = Buffer(shape, element)
        self.buffers[tensor] = self._flatten(buffer, tensor)
        return tensor

    def _flat_type(self, tensor: Tensor, space: ir.Attribute | None) -> tuple[ir.Type, Values]:
        """The type of a tensor's memref, and its dynamic size if it has one."""
        static = tensor.size.constant
        extent = ir.ShapedType.get_dynamic_size() if static is None else static
        type = ir.MemRefType.get([extent], storage_type(tensor.element), memory_space=space)
        return type, [self.index(tensor.size)] if static is None else []

    def _flatten(self, buffer: ir.Value, tensor: Tensor) -> ir.Value:
        element, space = storage_type(tensor.element), buffer.type.memory_space
        if element != buffer.type.element_type:
            as_bytes = ir.MemRefType.get(buffer.type.shape, element, memory_space=space)
            buffer = builtin.UnrealizedConversionCastOp([as_bytes], [buffer]).result
        flat, sizes = self._flat_type(tensor, space)
        return memref.ReinterpretCastOp(flat, buffer, [], sizes, [], [0], flat.shape, [1]).result

    def allocate(self, tensor: Tensor) -> None:
        """Give a tensor scratch memory. Only for the top level of a kernel."""
        type, sizes = self._flat_type(tensor, None)
        self.buffers[tensor] = memref.alloc(type, sizes, [], alignment=self.scratch_alignment)
        self._scratch.append(self.buffers[tensor])

    def new_buffer(self, shape: Sequence[Index | int], element: ir.Type) -> Buffer:
        buffer = Buffer([Index.of(extent) for extent in shape], element)
        self.allocate(buffer)
        return buffer

    @contextmanager
    def scope(self, known: Mapping[Any, ir.Value] | None = None) -> Iterator[None]:
        saved = self.known, self.readers, self.lane, self.width, self.mask
        self.known, self.readers = {**self.known, **(known or {})}, dict(self.readers)
        try:
            yield
        finally:
            self.known, self.readers, self.lane, self.width, self.mask = saved

    @contextmanager
    def lanes(self, width: int, active: Index | None = None) -> Iterator[Index]:
        """Work on vectors, with a lane variable. Lanes from `active` on touch no memory."""
        with self.scope():
            self.lane, self.width, self.mask = Var(Index.of(width)), width, None
            if active is not None and active != width:
                type = self.vector_of(ir.IntegerType.get_signless(1))
                self.mask = vector.CreateMaskOp(type, [self.index(active)]).result
            yield Index.of(self.lane)

    def bind(self, value: ir.Value, extent: Index | None = None) -> Index:
        """A variable for an index value that is not negative, and is below `extent`."""
        variable = Var(extent)
        self.known[variable] = value
        return Index.of(variable)

    def minimum(self, left: Index, right: Index | int, extent: Index | None = None) -> Index:
        right = Index.of(right)
        for low, high in ((left, right), (right, left)):
            if (high - low).is_natural():
                return low
        return self.bind(same("arith.minsi", self.index(left), self.index(right)), extent)

    def constant(self, value: float, type: ir.Type) -> ir.Value:
        key = (repr(value), type)
        if key not in self._constants:
            with ir.InsertionPoint.at_block_begin(self._entry):
                self._constants[key] = build.constant(value, type)
        return self._constants[key]

    def vector_of(self, element: ir.Type) -> ir.Type:
        return ir.VectorType.get([self.width], element)

    def spread(self, value: ir.Value) -> ir.Value:
        """`value` as a vector, in code that has lanes."""
        if self.lane is None or is_vector(value):
            return value
        return create("vector.broadcast", self.vector_of(value.type), value)

    def apply(
        self,
        name: str,
        element: ir.Type,
        operands: Values,
        attributes: Mapping[str, ir.Attribute] | None = None,
    ) -> ir.Value:
        """An elementwise op, on vectors if any operand is one."""
        type = element
        if any(map(is_vector, operands)):
            # A safe constant stays a splat: LLVM may never finish dividing by a mixed one.
            is_division = name.startswith(_DIVISIONS) and name.endswith("i")
            may_trap = is_division and may_trap_as_divisor(operands[1])
            type, operands = self.vector_of(element), [self.spread(value) for value in operands]
            if self.mask is not None and may_trap:
                divisor = same("arith.select", self.mask, operands[1], self.constant(1, type))
                operands = [operands[0], divisor]
        return self.create(name, type, operands, attributes or {})

    def create(
        self, name: str, type: ir.Type, operands: Values, attributes: Mapping[str, ir.Attribute]
    ) -> ir.Value:
        """Build one op. A target overrides this to expand ops in its own way."""
        return create(name, type, *operands, **attributes)

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return multiply_add(left, right, addend, self.has_fma)

    def capped(self, score: ir.Value, cap: float | None) -> ir.Value:
        """An attention's score under its `softcap`, if it has one."""
        if cap is None:
            return score
        ratio = same("arith.mulf", score, self.constant(1 / cap, score.type))
        bounded = self.create("math.tanh", score.type, [ratio], {})
        return same("arith.mulf", bounded, self.constant(cap, score.type))

    def compare(self, predicate: str, left: Index, right: Index | int) -> ir.Value:
        code = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), arith.CmpIPredicate[predicate])
        operands = [self.index(left), self.index(Index.of(right))]
        return self.apply(
            "arith.cmpi", ir.IntegerType.get_signless(1), operands, {"predicate": code}
        )

    def all_of(self, tests: Iterable[ir.Value]) -> ir.Value:
        boolean = ir.IntegerType.get_signless(1)
        return reduce(lambda left, right: self.apply("arith.andi", boolean, [left, right]), tests)

    def index(self, index: Index) -> ir.Value:
        if index.constant is not None:
            return self.constant(index.constant, self.index_type)
        if index not in self.known:
            # Newer variables belong to inner loops: adding them last lets the rest be hoisted.
            *outer, last = sorted(index.terms, key=_depth)
            if outer:
                parts = [Index({m: index.terms[m] for m in group}) for group in (outer, [last])]
                value = self._arithmetic("arith.addi", *map(self.index, parts))
            else:
                value = self._atom(last[0])
                for atom in last[1:]:
                    value = self._arithmetic("arith.muli", value, self._atom(atom))
                if index.terms[last] != 1:
                    factor = self.constant(index.terms[last], self.index_type)
                    value = self._arithmetic("arith.muli", value, factor)
            self.known[index] = value
        return self.known[index]

    def _arithmetic(self, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.apply(name, self.index_type, [left, right])

    def _atom(self, atom: Atom) -> ir.Value:
        if atom is self.lane and atom not in self.known:
            self.known[atom] = vector.StepOp(self.vector_of(self.index_type)).result
        elif isinstance(atom, Data):
            return self.value(atom.expr)
        elif isinstance(atom, Quotient) and atom not in self.known:
            divisor = self.index(atom.divisor)
            if atom.divisor.constant is None:
                divisor = self._arithmetic(
                    "arith.maxsi", divisor, self.constant(1, self.index_type)
                )
            name = "arith.floordivsi" if atom.signed else "arith.divui"
            self.known[atom] = self._arithmetic(name, self.index(atom.dividend), divisor)
        return self.known[atom]

    def value(self, expr: ex.Expr) -> ir.Value:
        pending = [expr]  # A body may be thousands of ops deep, too many for recursion.
        while pending:
            node = pending.pop()
            if node in self.known:
                continue
            operands = node.operands if isinstance(node, ex.Apply) else ()
            if waiting := [operand for operand in operands if operand not in self.known]:
                pending += [node, *reversed(waiting)]
            else:
                value = self._evaluate(node)
                self.known[node] = value
        return self.known[expr]

    def hoist(self, exprs: Iterable[ex.Expr], loops: Iterable[Index]) -> None:
        """Evaluate now the parts of `exprs` that do not change with `loops`, and that are safe."""
        moving = {index.variable for index in loops}
        for node in ex.find(ex.Expr, *exprs, skip=(ex.Guarded, ex.Checked)):
            is_fixed = moving.isdisjoint(node.variables) and node not in self.known
            if is_fixed and not any(ex.find(kind, node) for kind in (ex.Checked, ex.Accumulator)):
                self.value(node)

    def value_as(self, expr: ex.Expr, element: ir.Type) -> ir.Value:
        return converted(self.value(expr), element)

    def _evaluate(self, expr: ex.Expr) -> ir.Value:
        match expr:
            case ex.Apply():
                operands = [self.value(operand) for operand in expr.operands]
                return self.apply(expr.name, expr.type, operands, expr.attributes)
            case ex.Load():
                return self.load(expr.tensor, expr.offset)
            case ex.Constant():
                return create("arith.constant", expr.type, value=expr.attribute)
            case ex.Scalar():
                return self.known[expr.number]
            case ex.Position():
                return self.index(expr.index)
            case ex.Element() if expr.tensor in self.readers:
                return self.readers[expr.tensor](expr)
            case ex.Element() if expr.operands:
                return self.value(expr.operands[0])
            case ex.Element():
                return self.load(expr.tensor, expr.tensor.offset(expr.indices))
            case ex.Checked():
                self._check(self.value(expr.operands[0]), expr.message)
                return self.value(expr.operands[1])
            case ex.Guarded():
                return self._guarded(expr)
        raise AssertionError(f"{type(expr).__name__} has no value in this scope")

    def _check(self, condition: ir.Value, message: str) -> None:
        if is_vector(condition):
            if self.mask is not None:
                true = self.constant(1, condition.type)
                condition = same("arith.select", self.mask, condition, true)
            condition = self.reduce_lanes("and", condition)
        cf.AssertOp(condition, message)

    def reduce_lanes(self, kind: str, value: ir.Value) -> ir.Value:
        combining = vector.CombiningKind[kind.upper()]
        return vector.ReductionOp(value.type.element_type, combining, value).result

    def _shared(self, margin: Index) -> Index:
        """An index with the sign of `margin`, free of the lane if no vector straddles its zero."""
        if self.lane not in margin.variables:
            return margin
        coarse = margin // self.width
        return margin if self.lane in coarse.variables else coarse

    def _guarded(self, expr: ex.Guarded) -> ir.Value:
        condition = self.all_of(self.compare("sge", self._shared(m), 0) for m in expr.indices)
        wide = self.lane in expr.variables
        type = self.vector_of(expr.type) if wide else expr.type

        def side(value: ex.Expr, mask: ir.Value | None) -> list[ir.Value]:
            with self.scope():
                self.mask = mask
                return [self.spread(self.value(value)) if wide else self.value(value)]

        def masked_side(value: ex.Expr, mask: ir.Value) -> ir.Value:
            if isinstance(value, ex.Constant):
                return self.spread(self.value(value))
            if self.mask is not None:
                mask = same("arith.andi", mask, self.mask)
            # Loads and asserts that all lanes share must not run when no lane wants them.
            wanted = self.reduce_lanes("or", mask)
            unused = [self.constant(0, type)]
            return build.if_else(wanted, [type], lambda: side(value, mask), lambda: unused)[0]

        inside, outside = expr.operands
        if not is_vector(condition):
            return build.if_else(
                condition, [type], lambda: side(inside, self.mask), lambda: side(outside, self.mask)
            )[0]
        opposite = same("arith.xori", condition, self.constant(1, condition.type))
        sides = masked_side(inside, condition), masked_side(outside, opposite)
        return same("arith.select", condition, *sides)

    def _lane_start(self, offset: Index) -> ir.Value | None:
        """The offset of the first lane, if the lanes are next to each other in memory."""
        assert self.lane is not None
        if offset.stride(self.lane) != 1:
            return None
        return self.index(offset - Index.of(self.lane))

    def alignment(self, tensor: Tensor, offset: Index) -> int | None:
        """The bytes that a whole vector at `offset` is aligned to, if the target needs to know."""
        return None

    def _all_lanes(self) -> ir.Value:
        if self.mask is not None:
            return self.mask
        return self.constant(1, self.vector_of(ir.IntegerType.get_signless(1)))

    def load(self, tensor: Tensor, offset: Index) -> ir.Value:
        buffer, element = self.buffers[tensor], storage_type(tensor.element)
        if self.lane not in offset.variables:
            value = create("memref.load", element, buffer, self.index(offset))
        else:
            type, start = self.vector_of(element), self._lane_start(offset)
            if start is None:
                origin, offsets = self.constant(0, self.index_type), self.spread(self.index(offset))
                zeros = self.constant(0, type)
                value = vector.GatherOp(
                    type, buffer, [origin], offsets, self._all_lanes(), zeros
                ).result
            elif self.mask is None:
                value = vector.load(type, buffer, [start], alignment=self.alignment(tensor, offset))
            else:
                zeros = self.constant(0, type)
                value = vector.MaskedLoadOp(type, buffer, [start], self.mask, zeros).result
        if element == tensor.element:
            return value
        if tensor.element.width > 1:
            return converted(value, tensor.element)
        return arith.CmpIOp(arith.CmpIPredicate.ne, value, self.constant(0, value.type)).result

    def store(self, tensor: Tensor, offset: Index, value: ir.Value) -> None:
        buffer, element = self.buffers[tensor], storage_type(tensor.element)
        if element != tensor.element:
            value = self.apply("arith.extui", element, [value])
        if self.lane not in offset.variables:
            # A vector here has one lane, whose variable simplified away.
            memref.StoreOp(lane_of(value, 0), buffer, [self.index(offset)])
            return
        value, start = self.spread(value), self._lane_start(offset)
        if start is None:
            origin, offsets = self.constant(0, self.index_type), self.spread(self.index(offset))
            vector.ScatterOp(None, buffer, [origin], offsets, self._all_lanes(), value)
        elif self.mask is None:
            vector.StoreOp(value, buffer, [start], alignment=self.alignment(tensor, offset))
        else:
            vector.MaskedStoreOp(buffer, [start], self.mask, value)
