"""Turn the names of a source into C identifiers."""

import re
from itertools import zip_longest

from flowir.runtime.signature import Signature, Value


def identifier(text: str) -> str:
    """`text` as a C identifier, whatever characters it holds."""
    return re.sub(r"^(?![A-Za-z])", "n", re.sub(r"[^A-Za-z0-9_]", "_", text))


class ParameterNames:
    """The parameters for a signature's values. A prefix keeps a source's names off C's keywords."""

    def __init__(self, signature: Signature, prefix: str) -> None:
        self._taken = {f"{prefix}_buffer", f"{prefix}_state"}
        self._names: dict[tuple[str, int | None], str] = {}
        sides = (("arg", "in", signature.arguments), ("result", "out", signature.results))
        for plain, marker, values in sides:
            for number, value in enumerate(values):
                name = f"{marker}_{value.name}" if value.name else f"{plain}{number}"
                name = self._add(value, None, "seed" if value.is_seed else name)
                for axis, (_, dim) in enumerate(zip_longest(value.shape, value.dims)):
                    self._add(value, axis, f"{name}_{dim or f'dim{axis}'}")
                for axis in range(len(value.strides or ())):
                    self._add(value, -1 - axis, f"{name}_stride{axis}")

    def _add(self, value: Value, part: int | None, wanted: str) -> str:
        name = identifier(wanted)
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self._names[value.label, part] = name
        return name

    def of(self, value: Value, axis: int | None = None) -> str:
        return self._names[value.label, axis]

    def of_stride(self, value: Value, axis: int) -> str:
        return self._names[value.label, -1 - axis]
