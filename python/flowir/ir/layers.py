"""The layer of a model that an op came from, which is the name in its location."""

import re
from collections import defaultdict
from itertools import groupby
from typing import TypeAlias

from mlir import ir

from flowir.ir import bridge

Located: TypeAlias = ir.Operation | ir.OpView | ir.Value | ir.Location

_MOST_NAMED = 3
_NUMBERED = re.compile(r"(.*?[./])(\d{1,9})((?:[./].*)?)", re.DOTALL)
# The bindings' own accessor aborts on a name that is not UTF-8.
_location_names = bridge.bytes_function("flowirLocationNames")


def layer_location(
    layer: str | None, file: str | None = None, line: int = 0, column: int = 0
) -> ir.Location:
    """The location for the ops of `layer`, around their place in the source if they have one."""
    position = ir.Location.file(file, line, column) if file else ir.Location.unknown()
    return ir.Location.name(layer, position) if layer else position


def layers_of(where: Located) -> list[str]:
    """All the layers in a location. A fused or shared kernel has several."""
    location = where if isinstance(where, ir.Location) else where.location
    names = _location_names(location).decode(errors="replace").split("\0")
    return list(dict.fromkeys(filter(None, names)))


def layer_of(where: Located) -> str | None:
    """The first layer in a location, such as `encoder.layer.3.output.dense`."""
    return next(iter(layers_of(where)), None)


def describe_layers(where: Located) -> str | None:
    """The layers in a location, for people: `encoder.layer.{0-5}.output.dense, pooler`."""
    numbers: dict[tuple[str, str], list[int]] = defaultdict(list)
    for layer in layers_of(where):
        if match := _NUMBERED.fullmatch(layer):
            numbers[match[1], match[3]].append(int(match[2]))
        else:
            numbers[layer, ""] = []
    names = [before + _ranges(found) + after for (before, after), found in numbers.items()]
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest or None


def _ranges(numbers: list[int]) -> str:
    if len(numbers) < 2:
        return "".join(map(str, numbers))
    runs = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    return "{" + ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans) + "}"


def add_layers(op: ir.Operation | ir.OpView, others: list[ir.Operation]) -> None:
    """Make the location of `op` name the layers of `others` too, after its own."""
    known, locations = set(layers_of(op)), [op.location]
    for location in dict.fromkeys(other.location.attr for other in others):
        if not known.issuperset(layers := layers_of(ir.Location.from_attr(location))):
            known.update(layers)
            locations.append(ir.Location.from_attr(location))
    if len(locations) > 1:
        op.operation.location = ir.Location.fused(locations)
