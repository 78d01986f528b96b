"""Record the `bounds` of a compilation on the arguments of its entry functions."""

from collections.abc import Iterator

from mlir import ir

from flowir.ir.boundary import BOUNDS, notes_of, source_type
from flowir.options import CompileOptions
from flowir.targets.host.signatures import entry_functions


def set_bounds(module: ir.Operation, options: CompileOptions) -> None:
    """Write each bound into `flowir.bounds`. One by position overrides one by name."""
    functions = entry_functions(module)
    dims = list(_named_dims(functions)) if options.named_bounds() else []
    for wanted, size in options.named_bounds().items():
        places = [place for name, place in dims if name == wanted]
        if not places:
            names = list(dict.fromkeys(name for name, _ in dims))
            known = f"the named ones are {names}" if names else "none has a name"
            raise ValueError(f"bounds names {wanted!r}, which is no dynamic dimension: {known}")
        for function, argument, axis in places:
            _set_bound(function, argument, axis, size, f"bounds names {wanted!r}")
    for name, argument, axis, size in options.flat_bounds():
        if name not in functions:
            raise ValueError(
                f"bounds names {name!r}, but the public functions are {list(functions)}"
            )
        where = f"bounds names dimension {axis} of argument {argument} of @{name}"
        _set_bound(functions[name], argument, axis, size, where)


def _named_dims(
    functions: dict[str, ir.Operation],
) -> Iterator[tuple[str, tuple[ir.Operation, int, int]]]:
    for function in functions.values():
        types = source_type(function).inputs
        for argument, note in enumerate(notes_of(function)[0]):
            for axis, name in enumerate(note.dims):
                if name and types[argument].is_dynamic_dim(axis):
                    yield name, (function, argument, axis)


def _set_bound(function: ir.Operation, argument: int, axis: int, size: int, where: str) -> None:
    types = function.opview.type.inputs
    if not 0 <= argument < len(types):
        raise ValueError(f"{where}, which has {len(types)} arguments")
    type = types[argument]
    is_ranked = isinstance(type, ir.RankedTensorType | ir.MemRefType)
    if not (is_ranked and 0 <= axis < type.rank and type.is_dynamic_dim(axis)):
        raise ValueError(f"{where}, which is no dynamic dimension of {type}")
    if not 0 <= size < 1 << 63:
        raise ValueError(f"{where}; its bound must be from 0 to 2**63 - 1, not {size}")

    attributes: list[dict[str, ir.Attribute]] = [{} for _ in types]
    if "arg_attrs" in function.attributes:
        attributes = [{a.name: a.attr for a in d} for d in function.attributes["arg_attrs"]]
    notes_of(function)  # Refuses bounds in the source that are malformed.
    sizes = list(attributes[argument].get(BOUNDS, [-1] * type.rank))
    sizes[axis] = size
    attributes[argument][BOUNDS] = ir.DenseI64ArrayAttr.get(sizes)
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, attributes)))
