"""The attribute `mem.workspace`: how large a function's last argument must be."""

from dataclasses import dataclass

from mlir import ir

from flowir.ir.values import DYNAMIC

ALIGNMENT = 64
"""Of every workspace and every offset, at least: a cache line, and the widest vector."""

WORKSPACE = "mem.workspace"
SIZE_FUNCTION = "mem.size_function"


def integer_attribute(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)


def bytes_type(count: int = DYNAMIC) -> ir.MemRefType:
    return ir.MemRefType.get([count], ir.IntegerType.get_signless(8))


@dataclass(frozen=True)
class Workspace:
    """A size in `bytes`, or the function that computes it and returns -1 if it overflows."""

    bytes: int | None = None
    size_function: str | None = None
    inputs: tuple[tuple[int, int], ...] = ()
    """The size function's arguments, as (argument, dimension); dimension -1 is a scalar's value."""
    alignment: int = ALIGNMENT
    lower_bound: int | None = None
    """The most bytes that are live at one time, if that is constant."""

    def attribute(self) -> ir.DictAttr:
        fields = {"alignment": integer_attribute(self.alignment)}
        if self.bytes is not None:
            fields["bytes"] = integer_attribute(self.bytes)
        else:
            fields["bytes"] = ir.FlatSymbolRefAttr.get(self.size_function)
            inputs = [ir.DenseI64ArrayAttr.get(list(input)) for input in self.inputs]
            fields["inputs"] = ir.ArrayAttr.get(inputs)
        if self.lower_bound is not None:
            fields["lower_bound"] = integer_attribute(self.lower_bound)
        return ir.DictAttr.get(fields)


def workspace_of(function: ir.Operation | ir.OpView) -> Workspace | None:
    """What a function asks of its callers after `--allocate-workspace`, if anything."""
    if WORKSPACE not in function.attributes:
        return None
    fields = function.attributes[WORKSPACE]
    size, alignment = fields["bytes"].value, fields["alignment"].value
    if isinstance(size, str):
        inputs = tuple((input[0], input[1]) for input in fields["inputs"])
        return Workspace(None, size, inputs, alignment)
    lower_bound = fields["lower_bound"].value if "lower_bound" in fields else None
    return Workspace(size, alignment=alignment, lower_bound=lower_bound)
