"""Integers and tensor shapes as polynomials, worked out op by op in program order."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from flowir.analysis.shapes import result_shape
from flowir.ir import build, constant_array, constant_value, defining_op
from flowir.ir.slices import RESHAPES
from flowir.ir.tensor_ops import index_cast
from flowir.ir.values import is_ranked
from flowir.passes.input.checks import MOST_ELEMENTS
from flowir.symbolic.facts import ANY, Facts, Range, scoped
from flowir.symbolic.polynomial import Size, product, symbol

Shape = tuple[Size, ...]
_LONGEST_SHAPE_TENSOR = 16
_UNGUARDED = ("memref.", "mem.", "flow.")
"""No guard bounds the sizes that these ops are given, so a new symbol says more of a result."""


def is_size(value: ir.Value) -> bool:
    """Whether `value` is a 64-bit integer, the only kind that is followed."""
    type = value.type
    return isinstance(type, ir.IndexType) or (isinstance(type, ir.IntegerType) and type.width == 64)


class Sizes:
    """Values are keys here, so no op that has results may be erased while this is in use."""

    def __init__(self) -> None:
        self.facts = Facts()
        self._sizes: dict[ir.Value, Size] = {}
        self._shapes: dict[ir.Value, Shape] = {}
        self._sources: dict[int, tuple[ir.Value, int | None]] = {}
        self._symbol_values: dict[int, ir.Value] = {}
        self._computed: ChainMap[object, Size] = ChainMap()
        self._built: ChainMap[Size, ir.Value] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[None]:
        with self.facts.scope(), scoped(self._computed, self._built):
            yield

    def of(self, value: int | ir.Value) -> Size:
        """A 64-bit integer. One that nothing is known about gets a symbol of its own."""
        if isinstance(value, int):
            return value
        if value not in self._sizes:
            number = constant_value(value)
            self._sizes[value] = self.new_symbol(value, ANY) if number is None else int(number)
        return self.facts.normal(self._sizes[value])

    def define(self, value: ir.Value, size: Size) -> None:
        self._sizes[value] = (size + 2**63) % 2**64 - 2**63 if isinstance(size, int) else size

    def define_opaque(self, value: ir.Value, computation: object, within: Range) -> None:
        """Give `value` a symbol, which it shares with earlier results of the same computation."""
        if computation not in self._computed:
            self._computed[computation] = self.new_symbol(value, within)
        self.define(value, self._computed[computation])

    def new_symbol(self, value: ir.Value, within: Range, axis: int | None = None) -> Size:
        number = self.facts.new_symbol(within)
        self._sources[number] = value, axis
        return symbol(number)

    def shape(self, value: ir.Value) -> Shape:
        """The shape of a tensor or memref. A scalar has the empty shape."""
        type = value.type
        if not isinstance(type, ir.RankedTensorType | ir.MemRefType):
            return ()
        if type.has_static_shape:
            return tuple(type.shape)
        if value not in self._shapes:
            self._shapes[value] = tuple(
                size if size >= 0 else self.new_symbol(value, (0, MOST_ELEMENTS), axis)
                for axis, size in enumerate(type.shape)
            )
            self.facts.learn_count(product(self._shapes[value]), MOST_ELEMENTS)
        return tuple(map(self.facts.normal, self._shapes[value]))

    def define_shape(self, value: ir.Value, shape: Sequence[Size]) -> None:
        pairs = zip(value.type.shape, shape, strict=True)
        self._shapes[value] = tuple(static if static >= 0 else size for static, size in pairs)

    def infer_shapes(self, op: ir.Operation) -> None:
        """Work out the shapes of the results of `op`, where its operands tell."""
        if op.name.startswith(_UNGUARDED) and op.name != "memref.cast":
            return
        for result in op.results:
            is_dynamic = is_ranked(result) and not result.type.has_static_shape
            if is_dynamic and result not in self._shapes:
                if (shape := self.result_shape(result)) is not None:
                    self.define_shape(result, shape)

    def result_shape(self, result: ir.Value) -> Sequence[Size] | None:
        """The shape that an op's operands give a result, which its type may contradict."""
        return result_shape(result, self._dim, self.of)

    def _dim(self, value: ir.Value, axis: int) -> Size:
        known = self._shapes.get(value)
        return self.shape(value)[axis] if known is None else self.facts.normal(known[axis])

    def elements(self, value: ir.Value, depth: int = 8) -> list[Size] | None:
        """The contents of a small tensor of sizes, as exporters write shapes."""
        op, type = defining_op(value), value.type
        if op is None or not depth or str(type.element_type) not in ("i64", "index"):
            return None
        if not type.has_static_shape or product(type.shape) not in range(_LONGEST_SHAPE_TENSOR):
            return None
        if op.name == "arith.constant":
            return [int(number) for number in constant_array(op.attributes["value"]).flat]
        if op.name == "tensor.from_elements":
            return [self.of(operand) for operand in op.operands]
        if op.name in RESHAPES:
            return self.elements(op.operands[0], depth - 1)
        if op.name == "tensor.concat" and type.rank == 1:
            parts = [self.elements(part, depth - 1) for part in op.operands]
            return None if None in parts else [size for part in parts for size in part or ()]
        return None

    def mixed(self, size: Size) -> build.Size:
        """`size` as an int if it is known, or else as a value."""
        size = self.facts.normal(size)
        return size if isinstance(size, int) else self.value(size)

    def value(self, size: Size) -> ir.Value:
        """Compute `size` at the insertion point. Equal sizes give the same value."""
        size = self.facts.normal(size)
        if isinstance(size, int):
            return build.index(size)
        if size not in self._built:
            terms = []
            for monomial, factor in size.terms.items():
                factors = [self._symbol_value(number) for number in monomial]
                if factor != 1 or not factors:
                    factors.append(build.index(factor))
                terms.append(reduce(arith.muli, factors))
            self._built[size] = reduce(arith.addi, terms)
            self._sizes.setdefault(self._built[size], size)
        return self._built[size]

    def _symbol_value(self, number: int) -> ir.Value:
        """Built right after its source, so that it is visible wherever the source is."""
        if number not in self._symbol_values:
            source, axis = self._sources[number]
            owner = source.owner
            after = (
                ir.InsertionPoint.at_block_begin
                if isinstance(owner, ir.Block)
                else ir.InsertionPoint.after
            )
            with after(owner):
                self._symbol_values[number] = (
                    index_cast(source, ir.IndexType.get())
                    if axis is None
                    else build.dim(source, axis)
                )
        return self._symbol_values[number]
