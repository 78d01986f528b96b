"""Build `linalg.generic` ops, and the fills, transposes and casts around them."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from flowir.ir import build
from flowir.ir.generics import Access, Generic, loop_of
from flowir.ir.values import element_type, is_tensor

Operand = tuple[ir.Value, Access | ir.AffineMap]
Body = Callable[..., ir.Value | Sequence[ir.Value]]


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
    iterator = ir.AttrBuilder.get("IteratorTypeEnum")
    op = linalg.GenericOp(
        [value.type for value, _ in inits if is_tensor(value)],
        [value for value, _ in inputs],
        [value for value, _ in inits],
        ir.ArrayAttr.get([ir.AffineMapAttr.get(_affine_map(a, loop_count)) for _, a in operands]),
        ir.ArrayAttr.get([iterator(kind, context=ir.Context.current) for kind in kinds]),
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


def elementwise(body: Callable[..., ir.Value], *operands: ir.Value) -> ir.Value:
    """Apply `body` to the elements of tensors of one shape. The result is like the first."""
    return pointwise(list(map(whole, operands)), empty_like(operands[0]), body)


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


def with_inputs(view: Generic, inputs: Sequence[tuple[Operand, ir.Value]]) -> ir.Operation:
    """A new op that takes over the body of `view`, with other inputs.

    Each input comes with the value in the body that its element stands for from now on.
    """
    stand_ins = [value for _, value in inputs] + view.arguments[view.input_count :]
    inits = list(zip(view.inits, view.maps[view.input_count :], strict=True))
    op = _create([operand for operand, _ in inputs], inits, view.loop_count, view.reductions)
    op.attributes["iterator_types"] = view.op.attributes["iterator_types"]
    block = op.regions[0].blocks[0]
    for old, new in zip(stand_ins, block.arguments, strict=True):
        old.replace_all_uses_with(new)
    for inner in list(view.block.operations):
        block.append(inner)
    return op
