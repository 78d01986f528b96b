"""Turn torch-mlir's `tm_tensor` ops (cumsum, sort, topk, index_put...) into `linalg_ext` ops."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, tensor

from flowir.dialects import linalg_ext
from flowir.ir import build, clone, defining_op, error_at, replace, users, walk

DIALECT = "imported_tm_tensor"
"""The ops arrive unregistered, under this name."""

_IDENTITIES = {"arith.addf": -0.0, "arith.addi": 0, "arith.mulf": 1.0, "arith.muli": 1}
_Predicate = arith.CmpFPredicate
_DESCENDING = {_Predicate.OGT, _Predicate.OGE, _Predicate.UGT, _Predicate.UGE}


def parse_and_convert(parse: Callable[[], ir.Module], context: ir.Context) -> ir.Module:
    """The module that `parse` reads into `context`, with its `tm_tensor` ops converted."""
    allowed, context.allow_unregistered_dialects = context.allow_unregistered_dialects, True
    try:
        module = parse()
        with context:
            _convert_ops(module)
    finally:
        context.allow_unregistered_dialects = allowed
    return module


def _convert_ops(module: ir.Module) -> None:
    for op in reversed(walk(module)):
        dialect, _, kind = op.name.partition(".")
        if dialect != DIALECT or kind == "yield":
            continue
        if kind not in _CONVERSIONS:
            raise error_at(op, f"'tm_tensor.{kind}' is not supported")
        with ir.InsertionPoint(op), op.location:
            replace(op, _CONVERSIONS[kind](op))


def _body_of(op: ir.Operation) -> Callable[..., ir.Value]:
    """A function that repeats the op's region on its arguments."""
    block = op.regions[0].blocks[0]

    def body(*arguments: ir.Value) -> ir.Value:
        mapping = dict(zip(block.arguments, arguments, strict=False))
        *computation, last = block.operations
        for inner in computation:
            clone(inner, mapping)
        return mapping.get(last.operands[0], last.operands[0])

    return body


def _yielded_op(op: ir.Operation) -> ir.Operation | None:
    return defining_op(list(op.regions[0].blocks[0].operations)[-1].operands[0])


def _scan(op: ir.Operation) -> Sequence[ir.Value]:
    source, output, start = op.operands
    inclusive = op.attributes["inclusive"].value
    if inclusive:  # It starts from the first element, whatever its accumulator holds.
        combiner = _yielded_op(op)
        if combiner is None or combiner.name not in _IDENTITIES:
            raise error_at(op, "an inclusive 'tm_tensor.scan' must be a sum or a product")
        identity = build.constant(_IDENTITIES[combiner.name], start.type.element_type)
        start = tensor.SplatOp(start.type, identity, build.dynamic_dims(start)).result
    dimension = op.attributes["dimension"].value
    return linalg_ext.scan(source, output, start, dimension, _body_of(op), not inclusive)


def _scatter(op: ir.Operation) -> Sequence[ir.Value]:
    updates, indices, original = op.operands
    dimension_map = list(op.attributes["dimension_map"])
    return [linalg_ext.scatter(updates, indices, original, dimension_map, _body_of(op))]


def _topk(op: ir.Operation) -> Sequence[ir.Value]:
    if len(op.operands) != 3:
        raise error_at(op, "'tm_tensor.topk' with input indices is not supported")
    source, values, indices = op.operands
    dimension = op.attributes["dimension"].value
    return linalg_ext.topk(source, values, indices, dimension, _order_of(op))


def _sort(op: ir.Operation) -> Sequence[ir.Value | None]:
    dimension = op.attributes["dimension"].value
    if len(op.operands) != 2 or not _counts_along(op.operands[1], dimension):
        raise error_at(op, "'tm_tensor.sort' must sort one tensor together with its positions")
    source, positions = op.operands
    sizes = build.dims(source)
    # torch-mlir says topk as a whole sort and a slice of each result.
    readers = [user for result in op.results for user in users(result)]
    counts = {_prefix_length(reader, dimension) for reader in readers}
    if len(counts) == 1 and (count := counts.pop()) and isinstance(sizes[dimension], int):
        sizes[dimension] = count
    values, indices = (tensor.empty(sizes, x.type.element_type) for x in (source, positions))
    return linalg_ext.topk(source, values, indices, dimension, _order_of(op))


def _counts_along(value: ir.Value, dimension: int) -> bool:
    """Whether each element of `value` is its own position along `dimension`."""
    generic = defining_op(value)
    if generic is None or generic.name != "linalg.generic":
        return False
    op = _yielded_op(generic)
    while op is not None and op.name == "arith.index_cast":
        op = defining_op(op.operands[0])
    return op is not None and op.name == "linalg.index" and op.attributes["dim"].value == dimension


def _prefix_length(op: ir.Operation, dimension: int) -> int | None:
    """How many leading elements along `dimension` the op reads, if it is a slice of just those."""
    if op.name != "tensor.extract_slice":
        return None
    offset, size, stride = (
        op.attributes[f"static_{part}"][dimension] for part in ("offsets", "sizes", "strides")
    )
    return size if offset == 0 and stride == 1 and size > 0 else None


def _order_of(op: ir.Operation) -> Callable[..., ir.Value]:
    """The op's comparison, except that NaN is the largest value, as it is in PyTorch."""
    compare = _yielded_op(op)
    first_two = list(op.regions[0].blocks[0].arguments)[:2]
    if compare is None or compare.name != "arith.cmpf" or list(compare.operands) != first_two:
        return _body_of(op)
    descending = _Predicate(compare.attributes["predicate"].value) in _DESCENDING

    def comes_before(a: ir.Value, b: ir.Value) -> ir.Value:
        larger, smaller = (a, b) if descending else (b, a)
        return arith.andi(
            arith.cmpf(_Predicate.UGT, larger, smaller),
            arith.cmpf(_Predicate.ORD, smaller, smaller),
        )

    return comes_before


_CONVERSIONS: dict[str, Callable[[ir.Operation], Sequence[ir.Value | None]]] = {
    "scan": _scan,
    "scatter": _scatter,
    "sort": _sort,
    "topk": _topk,
}
