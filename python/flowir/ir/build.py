"""Small builders, so that code that makes a loop nest reads like that loop nest.

Everything is built at the current insertion point. Where a size is wanted, an int will do.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith, func, memref, scf, tensor

Size: TypeAlias = int | ir.Value


def constant(value: float, type: ir.Type) -> ir.Value:
    """A constant of a scalar type, or a splat of a vector or tensor type."""
    element = type.element_type if isinstance(type, ir.ShapedType) else type
    if isinstance(element, ir.FloatType):
        attribute = ir.FloatAttr.get(element, float(value))
    else:
        # Integers wrap around, as the arithmetic that a generator folded would have.
        attribute = ir.IntegerAttr.get(element, (int(value) + 2**63) % 2**64 - 2**63)
    if isinstance(type, ir.ShapedType):
        attribute = ir.DenseElementsAttr.get_splat(type, attribute)
    return arith.ConstantOp(type, attribute).result


def index(size: Size) -> ir.Value:
    """`size` as a value of type index."""
    return size if isinstance(size, ir.Value) else constant(size, ir.IndexType.get())


def dim(value: ir.Value, axis: int) -> Size:
    """The size of a tensor or memref along `axis`: an int if it is static."""
    if not value.type.is_dynamic_dim(axis):
        return value.type.get_dim_size(axis)
    dialect = memref if isinstance(value.type, ir.MemRefType) else tensor
    return dialect.DimOp(value, index(axis)).result


def dims(value: ir.Value) -> list[Size]:
    """The sizes of a tensor or memref."""
    return [dim(value, axis) for axis in range(value.type.rank)]


def dynamic_dims(value: ir.Value) -> list[ir.Value]:
    """The sizes of a tensor or memref that its type leaves open."""
    return [size for size in dims(value) if isinstance(size, ir.Value)]


@contextmanager
def for_range(start: Size, stop: Size, step: Size = 1) -> Iterator[ir.Value]:
    """Build the body of an `scf.for`: `with for_range(0, n) as i: ...`."""
    loop = scf.ForOp(index(start), index(stop), index(step))
    with ir.InsertionPoint(loop.body):
        yield loop.induction_variable
        scf.YieldOp([])


def for_carrying(
    start: Size,
    stop: Size,
    step: Size,
    initial: Sequence[ir.Value],
    body: Callable[[ir.Value, list[ir.Value]], Sequence[ir.Value]],
) -> list[ir.Value]:
    """An `scf.for` whose `body(i, carried)` returns the next carried values. Gives the last."""
    loop = scf.ForOp(index(start), index(stop), index(step), list(initial))
    with ir.InsertionPoint(loop.body):
        scf.YieldOp(list(body(loop.induction_variable, list(loop.inner_iter_args))))
    return list(loop.results)


@contextmanager
def forall(count: Size, attributes: Mapping[str, ir.Attribute] = {}) -> Iterator[ir.Value]:
    """Build the body of a one-dimensional `scf.forall` without outputs."""
    loop = scf.ForallOp([0], [count], [1])
    for name, attribute in attributes.items():
        loop.attributes[name] = attribute
    with ir.InsertionPoint(loop.body):
        yield loop.body.arguments[0]
        scf.InParallelOp()


@contextmanager
def if_then(condition: ir.Value) -> Iterator[None]:
    """Build the body of an `scf.if` without results or an else branch."""
    with ir.InsertionPoint(scf.IfOp(condition).then_block):
        yield
        scf.YieldOp([])


def if_else(
    condition: ir.Value,
    types: Sequence[ir.Type],
    then: Callable[[], Sequence[ir.Value] | None],
    otherwise: Callable[[], Sequence[ir.Value] | None],
) -> list[ir.Value]:
    """An `scf.if` whose branches are built by two functions that return values of `types`."""
    branch = scf.IfOp(condition, list(types), has_else=True)
    for block, build in ((branch.then_block, then), (branch.else_block, otherwise)):
        with ir.InsertionPoint(block):
            scf.YieldOp(list(build() or ()))
    return list(branch.results)


def declare_function(
    name: str,
    inputs: Sequence[ir.Type],
    results: Sequence[ir.Type] = (),
    *,
    public: bool = False,
    attributes: Mapping[str, ir.Attribute] = {},
) -> func.FuncOp:
    """A `func.func` without a body."""
    op = func.FuncOp(name, (list(inputs), list(results)), visibility=None if public else "private")
    for key, attribute in attributes.items():
        op.attributes[key] = attribute
    return op


@contextmanager
def function(
    name: str,
    inputs: Sequence[ir.Type],
    results: Sequence[ir.Type] = (),
    *,
    public: bool = False,
    attributes: Mapping[str, ir.Attribute] = {},
) -> Iterator[func.FuncOp]:
    """Build the body of a `func.func`. One without results gets its `func.return` by itself."""
    op = declare_function(name, inputs, results, public=public, attributes=attributes)
    with ir.InsertionPoint(op.add_entry_block()):
        yield op
        if not results:
            func.ReturnOp([])
