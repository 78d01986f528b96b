"""Branches, loops and calls of custom ops."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain, count

from mlir import ir
from mlir.dialects import func, scf

from flowir.frontends.ops.arithmetic import Scalar, scalar
from flowir.frontends.ops.context import current
from flowir.frontends.ops.dtypes import BOOL, DType, ir_type
from flowir.frontends.ops.refusals import Unsupported
from flowir.frontends.ops.sizes import require_equal, shape_of, simplified
from flowir.frontends.ops.tensors import Tensor
from flowir.ir import build, custom
from flowir.ir.slices import tensor_type
from flowir.ir.tensor_ops import cast
from flowir.symbolic.polynomial import Size

Tensors = Sequence[Tensor]
_Partial = Sequence[Size | None]
"""A shape with None for each size that only the value tells."""


def _type(shape: _Partial, dtype: DType) -> ir.Type:
    return tensor_type(shape, ir_type(dtype))


def _tensor(value: ir.Value, shape: _Partial, dtype: DType) -> Tensor:
    found = shape_of(value)
    return Tensor(value, tuple(b if a is None else a for a, b in zip(shape, found)), dtype)


def cond(
    condition: Scalar, then: Callable[[], Tensors], otherwise: Callable[[], Tensors]
) -> list[Tensor]:
    """Run one of two branches. Their results agree in type and rank, but may differ in size."""
    builder, test = current(), scalar(condition, BOOL).value
    newest = builder.facts.new_symbol((0, 0))
    # The types of the results are only known once both branches are built.
    draft = ir.Operation.create("scf.if", [], [test], regions=2)
    blocks, branches = [region.blocks.append() for region in draft.regions], []
    for block, branch in zip(blocks, (then, otherwise)):
        with ir.InsertionPoint(block), builder.region():
            branches.append(list(branch()))
    first, second = branches
    if [(x.rank, x.dtype) for x in first] != [(x.rank, x.dtype) for x in second]:
        raise Unsupported("the results of its branches differ in number, rank or type")

    def common(a: Size, b: Size) -> Size | None:
        is_outer = isinstance(a, int) or max(a.atoms()) < newest
        return a if is_outer and simplified(a) == simplified(b) else None

    shapes = [list(map(common, a.shape, b.shape)) for a, b in zip(first, second)]
    types = [_type(shape, x.dtype) for shape, x in zip(shapes, first)]
    op = ir.Operation.create("scf.if", types, [test], regions=2)
    for block, region, results in zip(blocks, op.regions, branches):
        with ir.InsertionPoint(block):
            scf.YieldOp([cast(x.value, type) for x, type in zip(results, types)])
        block.append_to(region)
    draft.erase()
    return list(map(_tensor, op.results, shapes, (x.dtype for x in first)))


class _Carried:
    """The tensors that a loop carries from trip to trip."""

    def __init__(self, initial: Tensors, changing: Collection[tuple[int, int]]) -> None:
        self.dtypes = [x.dtype for x in initial]
        self.shapes = [
            [None if (number, axis) in changing else size for axis, size in enumerate(x.shape)]
            for number, x in enumerate(initial)
        ]
        self.types = list(map(_type, self.shapes, self.dtypes))

    def tensors(self, values: Sequence[ir.Value]) -> list[Tensor]:
        return list(map(_tensor, values, self.shapes, self.dtypes))

    def values(self, tensors: Tensors) -> list[ir.Value]:
        if [(x.rank, x.dtype) for x in tensors] != list(zip(map(len, self.shapes), self.dtypes)):
            raise Unsupported("what the loop carries changes in number, rank or type")
        for x, shape in zip(tensors, self.shapes):
            for size, expected in zip(x.shape, shape):
                if expected is not None:
                    require_equal(size, expected, "what a loop carries changes its shape")
        return [cast(x.value, type) for x, type in zip(tensors, self.types)]


def while_loop(
    condition: Callable[[list[Tensor]], Scalar],
    body: Callable[[list[Tensor]], Tensors],
    initial: Tensors,
    changing: Collection[tuple[int, int]] = (),
) -> list[Tensor]:
    """Tensors keep their shapes, except along the `(number, axis)` pairs of `changing`."""
    carried = _Carried(initial, changing)
    loop = scf.WhileOp(carried.types, carried.values(initial))
    before, after = (region.blocks.append(*carried.types) for region in loop.regions)
    with ir.InsertionPoint(before), current().region():
        goes_on = scalar(condition(carried.tensors(before.arguments)), BOOL)
        scf.ConditionOp(goes_on.value, list(before.arguments))
    with ir.InsertionPoint(after), current().region():
        scf.YieldOp(carried.values(body(carried.tensors(after.arguments))))
    return carried.tensors(loop.results)


def for_loop(
    trips: Size,
    body: Callable[[Size, list[Tensor]], Tensors],
    initial: Tensors,
    changing: Collection[tuple[int, int]] = (),
) -> list[Tensor]:
    """`body(trip, carried)` gives what is carried next. `changing` is as for `while_loop`."""
    builder, carried = current(), _Carried(initial, changing)
    if trips == 0:
        return list(initial)

    def step(counter: ir.Value, values: list[ir.Value]) -> list[ir.Value]:
        with builder.region():
            trip = builder.new_size(lambda: counter, (0, max(builder.facts.range(trips)[1] - 1, 0)))
            builder.facts.learn_at_most(trip, trips, gap=1)
            return carried.values(body(trip, carried.tensors(values)))

    return carried.tensors(
        build.for_carrying(0, builder.value(trips), 1, carried.values(initial), step)
    )


def custom_op(
    name: str,
    operands: Tensors,
    results: Sequence[tuple[_Partial, DType]],
    attributes: Mapping[str, object],
) -> list[Tensor]:
    """A call of a function with no body, which a back end or a pass has to supply."""
    module = current().function.operation.parent
    taken, stem = ir.SymbolTable(module), "".join(c if c.isalnum() else "_" for c in name)
    callee = next(f"{stem}_{n}" for n in count() if f"{stem}_{n}" not in taken)
    types = [_type(shape, dtype) for shape, dtype in results]
    given = {key: _attribute(value) for key, value in attributes.items() if value is not None}
    marks = {
        custom.CUSTOM_OP: ir.StringAttr.get(name),
        custom.ATTRIBUTES: ir.DictAttr.get(given),
    }
    with ir.InsertionPoint(module.regions[0].blocks[0]):
        build.declare_function(callee, [x.value.type for x in operands], types, attributes=marks)
    call = func.CallOp(types, callee, [x.value for x in operands])
    axes = {
        simplified(size): (n, a) for n, x in enumerate(operands) for a, size in enumerate(x.shape)
    }
    dynamic = [size for shape, _ in results for size in shape if not isinstance(size, int)]
    sources = [axes.get(simplified(size), ()) for size in dynamic if size is not None]
    if dynamic and len(sources) == len(dynamic) and all(sources):
        call.attributes[custom.SIZES] = ir.DenseI64ArrayAttr.get([*chain(*sources)])
    if unsigned := [n for n, x in enumerate(operands) if x.dtype.dtype.kind == "u"]:
        call.attributes[custom.UNSIGNED] = ir.DenseI64ArrayAttr.get(unsigned)
    return [_tensor(value, *result) for value, result in zip(call.results, results)]


def _attribute(value: object) -> ir.Attribute:
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    if isinstance(value, float):
        return ir.FloatAttr.get(ir.F64Type.get(), value)
    if isinstance(value, str | bytes):
        return ir.StringAttr.get(value)
    if isinstance(value, DType):
        return ir.StringAttr.get(value.numpy_name)
    if isinstance(value, list | tuple):
        return ir.ArrayAttr.get(list(map(_attribute, value)))
    raise Unsupported("a custom op's other arguments must be fixed numbers, strings or lists")
