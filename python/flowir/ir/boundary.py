"""What a function's attributes say of its arguments and results: names, signs and the seed."""

from typing import Any, NamedTuple

from mlir import ir

from flowir.ir.diagnostics import error_at

NAME, DIMS, UNSIGNED, SEED = "flowir.name", "flowir.dims", "flowir.unsigned", "flowir.seed"
BOUNDS = "flowir.bounds"


class Note(NamedTuple):
    """The attributes of one argument or result."""

    name: str | None = None
    dims: tuple[str, ...] = ()
    """A name for each axis, which may be empty, or nothing if no axis has one."""
    is_unsigned: bool = False
    is_seed: bool = False
    bounds: tuple[int | None, ...] | None = None


def source_type(function: ir.Operation) -> ir.FunctionType:
    """The type that `function` had before its tensors became buffers."""
    key = "flowir.signature" if "flowir.signature" in function.attributes else "function_type"
    return function.attributes[key].value


def notes_of(function: ir.Operation) -> tuple[list[Note], list[Note]]:
    """The notes on the arguments and on the results of `source_type`, in any phase."""
    type, attributes = source_type(function), function.attributes
    arguments: list[Any] = list(attributes.get("arg_attrs", [{}] * len(type.inputs)))
    moved = {a["flowir.out_param"].value: a for a in arguments if "flowir.out_param" in a}
    returned = iter(attributes.get("res_attrs", ()))
    count = len(type.results)
    results: list[Any] = [moved[n] if n in moved else next(returned, {}) for n in range(count)]
    return (
        [_note(function, f"argument {n}", t, arguments[n]) for n, t in enumerate(type.inputs)],
        [_note(function, f"result {n}", t, results[n]) for n, t in enumerate(type.results)],
    )


def _note(function: ir.Operation, role: str, type: ir.Type, given: Any) -> Note:
    def require(key: str, holds: bool, what: str) -> None:
        if not holds:
            name = function.attributes["sym_name"].value
            raise error_at(function, f"{key} on {role} of @{name} ({type}) {what}")

    is_ranked = isinstance(type, ir.RankedTensorType | ir.MemRefType)
    rank, element = (type.rank, type.element_type) if is_ranked else (0, type)
    note = Note(is_unsigned=UNSIGNED in given, is_seed=SEED in given)
    if NAME in given:
        require(NAME, isinstance(given[NAME], ir.StringAttr), "must be a string")
        note = note._replace(name=_text(given[NAME]) or None)
    if DIMS in given:
        dims = given[DIMS]
        fits = isinstance(dims, ir.ArrayAttr) and len(dims) == rank
        fits = fits and all(isinstance(dim, ir.StringAttr) for dim in dims)
        require(DIMS, fits, f"must be an array of {rank} strings")
        names = tuple(map(_text, dims))
        note = note._replace(dims=names if any(names) else ())
    if BOUNDS in given:
        fits = isinstance(given[BOUNDS], ir.DenseI64ArrayAttr) and len(given[BOUNDS]) == rank
        require(BOUNDS, fits, f"must be an array<i64> of {rank} sizes")
        note = note._replace(bounds=tuple(None if size < 0 else size for size in given[BOUNDS]))
    is_integer = isinstance(element, ir.IntegerType) and not element.is_signed and element.width > 1
    require(UNSIGNED, is_integer or not note.is_unsigned, "is only for signless integers")
    is_word = is_integer and not is_ranked and element.is_signless and element.width == 64
    is_argument = role.startswith("argument")
    require(SEED, (is_word and is_argument) or not note.is_seed, "is only for an i64 argument")
    return note


def _text(attribute: ir.StringAttr) -> str:
    return attribute.value_bytes.decode(errors="replace")
