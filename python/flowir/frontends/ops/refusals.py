"""Say which ops of a model cannot be imported, all at once."""

from flowir.errors import CompileError

NO_RULE = "FlowIR has no rule for it"
_LAYERS_SHOWN = 3


class Unsupported(Exception):
    """An op cannot be built. The message is only the reason: the importer adds op and layer."""


class Refusals:
    """Collects what an importer could not build, so that it can go on to the other ops."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, str], dict[str, None]] = {}
        self._custom_ops: list[tuple[str, str | None]] = []

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, op: str, place: str | None, reason: str) -> None:
        """`place` is the op's layer, or whatever else helps to find it."""
        places = self._places.setdefault((op, reason), {})
        if place:
            places[place] = None

    def add_custom_op(self, op: str, place: str | None) -> None:
        """A back end may still take it, so it is only listed beside other refusals."""
        self._custom_ops.append((op, place))

    def raise_if_any(self, source: str) -> None:
        if not self._places:
            return
        for op, place in self._custom_ops:
            self.add(op, place, NO_RULE)
        lines = [
            f"  {op}{_listed(list(places))}: {reason}"
            for (op, reason), places in self._places.items()
        ]
        count = "an op is" if len(lines) == 1 else f"{len(lines)} ops are"
        raise CompileError("\n".join([f"{source}: {count} not supported:", *lines]))


def _listed(places: list[str]) -> str:
    if not places:
        return ""
    others = len(places) - _LAYERS_SHOWN
    return f" in {', '.join(places[:_LAYERS_SHOWN])}" + (f" and {others} more" * (others > 0))
