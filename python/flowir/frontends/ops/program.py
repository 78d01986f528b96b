"""A module's entry functions, with the names of their arguments, results and dimensions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from flowir.frontends.ops.arithmetic import Scalar
from flowir.frontends.ops.context import Builder, current
from flowir.frontends.ops.dtypes import I64, U64, DType, ir_type
from flowir.frontends.ops.sizes import require_equal, simplified
from flowir.frontends.ops.tensors import Tensor, from_value
from flowir.ir.slices import tensor_type
from flowir.symbolic.polynomial import Size


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    shape: Sequence[int | str | None]
    """A dynamic size is None or has a name. Sizes with one name are checked to be equal."""


class Function:
    """An entry function that is being built."""

    def __init__(self, builder: Builder, inputs: Sequence[Input]) -> None:
        self._builder = builder
        values = builder.function.entry_block.arguments
        self.arguments = [self._argument(value, input) for value, input in zip(values, inputs)]
        self._described = [
            _description(
                input.name, input.dtype, [n if isinstance(n, str) else "" for n in input.shape]
            )
            for input in inputs
        ]

    def size_named(self, name: str) -> Size | None:
        names = self._builder.dimension_names
        return next((size for size in names if names[size] == name), None)

    def _argument(self, value: ir.Value, input: Input) -> Tensor:
        shape = list(from_value(value, input.dtype).shape)
        for axis, name in enumerate(input.shape):
            if not isinstance(name, str) or not name:
                continue
            if (earlier := self.size_named(name)) is None:
                self._builder.dimension_names[shape[axis]] = name
                continue
            message = f"shapes do not agree: dimension {axis} of '{input.name}' must equal '{name}'"
            require_equal(earlier, shape[axis], message)
            shape[axis] = earlier
        return Tensor(value, tuple(shape), input.dtype)

    def finish(self, results: Sequence[Tensor], names: Sequence[str | None]) -> None:
        """Return `results`. Their dimensions that are an argument's have its names."""
        function, known = self._builder.function, self._builder.dimension_names
        func.ReturnOp([result.value for result in results])
        inputs = [argument.type for argument in function.entry_block.arguments]
        type = ir.FunctionType.get(inputs, [result.value.type for result in results])
        function.attributes["function_type"] = ir.TypeAttr.get(type)
        seeds = [ir.DictAttr.get({"flowir.seed": ir.UnitAttr.get()})]
        described = self._described + seeds * (len(inputs) > len(self._described))
        function.attributes["arg_attrs"] = ir.ArrayAttr.get(described)
        function.attributes["res_attrs"] = ir.ArrayAttr.get(
            [
                _description(name, x.dtype, [known.get(simplified(size), "") for size in x.shape])
                for x, name in zip(results, names, strict=True)
            ]
        )


def _description(name: str | None, dtype: DType, dimensions: Sequence[str]) -> ir.DictAttr:
    entries: dict[str, ir.Attribute] = {}
    if name:
        entries["flowir.name"] = ir.StringAttr.get(name)
    if any(dimensions):
        entries["flowir.dims"] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, dimensions)))
    if dtype.kind == "unsigned":
        entries["flowir.unsigned"] = ir.UnitAttr.get()
    return ir.DictAttr.get(entries)


def new_module(context: ir.Context) -> ir.Module:
    return ir.Module.create(ir.Location.unknown(context))


@contextmanager
def function(
    module: ir.Module, name: str, inputs: Sequence[Input], *, dynamic_ones_broadcast: bool = False
) -> Iterator[Function]:
    """Build an entry function. All of `ops` works inside, and `Function.finish` ends it."""
    with module.context, ir.Location.unknown():
        types = [tensor_type(input.shape, ir_type(input.dtype)) for input in inputs]
        op = func.FuncOp(name, (types, []), ip=ir.InsertionPoint(module.body))
        builder = Builder(op, dynamic_ones_broadcast)
        with ir.InsertionPoint(op.add_entry_block()), builder.active():
            yield Function(builder, inputs)


def seed() -> Scalar:
    """The call's seed for random numbers. Asking for it gives the function that argument."""
    block = current().function.entry_block
    if not len(block.arguments) or isinstance(block.arguments[-1].type, ir.ShapedType):
        block.add_argument(ir_type(I64), ir.Location.unknown())
    return Scalar(block.arguments[-1], U64)
