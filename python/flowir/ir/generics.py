"""Read and build `linalg.generic` ops, with indexing maps as tuples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from flowir.ir import build, constant_value, has_uses, producer, terminator
from flowir.ir.values import element_type, is_tensor

Access = tuple[int | None, ...]
"""For each dimension of an operand, the loop that indexes it, or None for the index 0."""

Operand = tuple[ir.Value, Access | ir.AffineMap]
Body = Callable[..., ir.Value | Sequence[ir.Value]]


class Generic:
    """A view of a `linalg.generic`. Operands are numbered with the inputs first."""

    def __init__(self, op: ir.Operation | ir.OpView) -> None:
        self.op = op.operation
        self.operands = list(op.operands)
        self.input_count = op.attributes["operandSegmentSizes"][0]
        self.inputs = self.operands[: self.input_count]
        self.inits = self.operands[self.input_count :]
        self.block = op.regions[0].blocks[0]

    @staticmethod
    def defining(value: ir.Value) -> Generic | None:
        op = producer(value, "linalg.generic")
        return None if op is None else Generic(op)

    @cached_property
    def arguments(self) -> list[ir.Value]:
        return list(self.block.arguments)

    @cached_property
    def yielded(self) -> list[ir.Value]:
        return list(terminator(self.block).operands)

    @cached_property
    def maps(self) -> list[ir.AffineMap]:
        return [attribute.value for attribute in self.op.attributes["indexing_maps"]]

    @cached_property
    def accesses(self) -> list[Access | None]:
        """None for an operand whose map has a sum or another compound expression."""
        return [_access(indexing_map) for indexing_map in self.maps]

    @cached_property
    def loop_count(self) -> int:
        return len(self.op.attributes["iterator_types"])

    @cached_property
    def reductions(self) -> list[int]:
        reduction = _iterator("reduction")
        kinds = self.op.attributes["iterator_types"]
        return [loop for loop, kind in enumerate(kinds) if kind == reduction]

    @property
    def body(self) -> list[ir.Operation]:
        """The ops of the body, without the yield."""
        return [op.operation for op in self.block.operations][:-1]

    def reads(self, number: int) -> bool:
        return has_uses(self.arguments[number])

    def overwrites(self, number: int) -> bool:
        """Whether each element of an init is written exactly once, and none is read."""
        return self.maps[number].is_permutation and not self.reads(number)

    def static_sizes(self) -> list[int] | None:
        """The size of each loop, if all are static."""
        sizes: dict[int, int] = {}
        for operand, indexing_map in zip(self.operands, self.maps, strict=True):
            for axis, expr in enumerate(indexing_map.results):
                if (loop := loop_of(expr)) is not None and not operand.type.is_dynamic_dim(axis):
                    sizes[loop] = operand.type.get_dim_size(axis)
        complete = len(sizes) == self.loop_count
        return [sizes[loop] for loop in range(self.loop_count)] if complete else None

    def set_operand(self, number: int, value: ir.Value, indices: Sequence[ir.AffineExpr]) -> None:
        """Make the op read `value` at `indices`. This view is stale afterwards."""
        maps = list(self.maps)
        self.op.operands[number] = value
        maps[number] = ir.AffineMap.get(self.loop_count, 0, list(indices))
        attributes = list(map(ir.AffineMapAttr.get, maps))
        self.op.attributes["indexing_maps"] = ir.ArrayAttr.get(attributes)

    def with_inputs(self, inputs: Sequence[tuple[Operand, ir.Value]]) -> ir.Operation:
        """A new op that takes over the body, with other inputs.

        Each input comes with the value in the body that its element stands for from now on.
        """
        stand_ins = [value for _, value in inputs] + self.arguments[self.input_count :]
        inits = list(zip(self.inits, self.maps[self.input_count :], strict=True))
        op = _create([operand for operand, _ in inputs], inits, self.loop_count, self.reductions)
        block = op.regions[0].blocks[0]
        for old, new in zip(stand_ins, block.arguments, strict=True):
            old.replace_all_uses_with(new)
        for inner in list(self.block.operations):
            block.append(inner)
        return op


def loop_of(expr: ir.AffineExpr) -> int | None:
    """The loop that `expr` is, if it is nothing more."""
    return expr.position if isinstance(expr, ir.AffineDimExpr) else None


def _access(indexing_map: ir.AffineMap) -> Access | None:
    results = list(indexing_map.results)
    loops = tuple(map(loop_of, results))
    for loop, expr in zip(loops, results, strict=True):
        if loop is None and not (isinstance(expr, ir.AffineConstantExpr) and expr.value == 0):
            return None
    return loops


def _iterator(kind: str) -> ir.Attribute:
    return ir.AttrBuilder.get("IteratorTypeEnum")(kind, context=ir.Context.current)


def _affine_map(access: Access | ir.AffineMap, loop_count: int) -> ir.AffineMap:
    if isinstance(access, ir.AffineMap):
        return access
    exprs = [ir.AffineConstantExpr.get(0) if d is None else ir.AffineDimExpr.get(d) for d in access]
    return ir.AffineMap.get(loop_count, 0, exprs)


def _create(
    inputs: Sequence[Operand], inits: Sequence[Operand], loop_count: int, reductions: Sequence[int]
) -> ir.Operation:
    operands = [*inputs, *inits]
    kinds = ["reduction" if loop in reductions else "parallel" for loop in range(loop_count)]
    op = linalg.GenericOp(
        [value.type for value, _ in inits if is_tensor(value)],
        [value for value, _ in inputs],
        [value for value, _ in inits],
        ir.ArrayAttr.get([ir.AffineMapAttr.get(_affine_map(a, loop_count)) for _, a in operands]),
        ir.ArrayAttr.get([_iterator(kind) for kind in kinds]),
    )
    op.regions[0].blocks.append(*(element_type(value) for value, _ in operands))
    return op.operation


def generic(inputs: Sequence[Operand], inits: Sequence[Operand], body: Body) -> list[ir.Value]:
    """Build a generic. Loops that the first init lacks are reductions.

    `body` is called with one element of each operand, and returns the inits' new elements.
    """
    accesses = [access for _, access in [*inputs, *inits]]
    loop_count = max(
        a.n_dims
        if isinstance(a, ir.AffineMap)
        else max((d + 1 for d in a if d is not None), default=0)
        for a in accesses
    )
    kept = {loop_of(expr) for expr in _affine_map(inits[0][1], loop_count).results}
    op = _create(inputs, inits, loop_count, [d for d in range(loop_count) if d not in kept])
    block = op.regions[0].blocks[0]
    with ir.InsertionPoint(block):
        yielded = body(*block.arguments)
        linalg.YieldOp([yielded] if isinstance(yielded, ir.Value) else list(yielded))
    return list(op.results)


def pointwise(inputs: Sequence[Operand], output: ir.Value, body: Body) -> ir.Value:
    """Build a generic with one loop for each dimension of `output`, whose contents it ignores."""
    return generic(inputs, [whole(output)], lambda *elements: body(*elements[:-1]))[0]


def whole(value: ir.Value) -> Operand:
    """`value` as an operand with the identity map."""
    return value, tuple(range(value.type.rank))


def empty(sizes: Sequence[build.Size], element: ir.Type) -> ir.Value:
    return tensor.EmptyOp(list(sizes), element).result


def empty_like(value: ir.Value, element: ir.Type | None = None) -> ir.Value:
    return empty(build.dims(value), element or value.type.element_type)


def filled(output: ir.Value, number: float) -> ir.Value:
    scalar = build.constant(number, output.type.element_type)
    return pointwise([], output, lambda: scalar)


def transposed(value: ir.Value, permutation: Sequence[int]) -> ir.Value:
    """Dimension `i` of the result is dimension `permutation[i]` of `value`."""
    output = empty([build.dim(value, axis) for axis in permutation], value.type.element_type)
    access = tuple(list(permutation).index(axis) for axis in range(len(permutation)))
    return pointwise([(value, access)], output, lambda element: element)


def cast(value: ir.Value, type: ir.Type) -> ir.Value:
    return value if value.type == type else tensor.CastOp(type, value).result


def index_cast(value: ir.Value, type: ir.Type) -> ir.Value:
    """Convert to or from `index`."""
    return value if value.type == type else arith.IndexCastOp(type, value).result


def uniform_value(value: ir.Value) -> float | None:
    """The number that a scalar is, or that fills a tensor, if it is a constant."""
    while reshape := producer(value, "tensor.cast"):
        value = reshape.operands[0]
    fill = Generic.defining(value)
    if fill is not None and len(fill.inits) == 1 and fill.overwrites(fill.input_count):
        value = fill.yielded[0]
    return constant_value(value)
