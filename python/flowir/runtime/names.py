"""Calls by name: keyword arguments, the seed, and results that know their names."""

import operator
import os
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from flowir.runtime.signature import Signature, Value

Names = tuple[str | None, ...]


class Port(NamedTuple):
    """An argument or a result. A dynamic size is its name, or None if it has none."""

    name: str | None
    dtype: np.dtype
    shape: tuple[int | str | None, ...]


class NamedFunction:
    """What the functions of all targets say of themselves."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self._result_tuple = result_tuple(tuple(value.name for value in signature.results))

    def __repr__(self) -> str:
        return f"<flowir function {self.signature}>"

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The name, dtype and shape of each argument."""
        return _ports(self.signature.inputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The name, dtype and shape of each result."""
        return _ports(self.signature.results)


def _ports(values: Iterable[Value]) -> tuple[Port, ...]:
    return tuple(Port(value.name, value.dtype, value.named_shape) for value in values)


def bind(
    signature: Signature, args: tuple[Any, ...], named: dict[str, Any], **options: Any
) -> tuple[Any, ...]:
    """All the arguments of a call as one tuple in order, and then each of `options` but `seed`.

    An argument that is not given by position takes the keyword of its name, even an option's.
    """
    inputs = signature.inputs
    if len(args) > len(inputs):
        signature.check_count(len(args))
    values, missing, unused = list(args), [], dict(named)
    for value in inputs[len(args) :]:
        if value.name in unused:
            values.append(unused.pop(value.name))
        elif value.name in options and options[value.name] is not None:
            values.append(options[value.name])
            options[value.name] = None
        else:
            missing.append(value)
    for name in unused:
        if any(value.name == name for value in inputs):
            raise TypeError(f"@{signature.name} got argument {name!r} by position and by name")
        raise TypeError(f"{signature} has no argument named {name!r}")
    if missing:
        if not any(value.name for value in missing):
            signature.check_count(len(values))
        labels = ", ".join(value.label.removesuffix(f" of @{signature.name}") for value in missing)
        count = f"takes {len(inputs)} arguments, but got {len(values)}"
        raise TypeError(f"{signature} {count}: it lacks {labels}")
    seed = _seed_word(options.pop("seed", 0))
    for position, value in enumerate(signature.arguments):
        if value.is_seed:
            values.insert(position, _seed_word(_fresh_seed()) if seed is None else seed)
    return tuple(values), *options.values()


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(8), "little")  # Forked processes must not share a sequence.


def _seed_word(seed: Any) -> int | None:
    if seed is None:
        return None
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        raise TypeError(f"seed must be an integer or None, but is {seed!r:.60}")
    if not -(1 << 63) <= int(seed) < 1 << 64:
        raise ValueError(f"seed must fit 64 bits, but is {seed}")
    return (int(seed) + (1 << 63)) % (1 << 64) - (1 << 63)


class Results(tuple):
    """Several results. One with a name is also `results.name` and `results["name"]`.

    It has a named tuple's interface, or PyTorch's and JAX's trees would take it for one leaf.
    """

    __slots__ = ()
    _names: ClassVar[Names] = ()
    _fields: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *items: Any) -> "Results":
        """From the results, or as a plain tuple is made, from one iterable of them."""
        return cls._make(items[0] if len(items) == 1 else items)

    @classmethod
    def _make(cls, items: Iterable[Any]) -> "Results":
        return tuple.__new__(cls, items)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._names:
                raise KeyError(f"no result is named {key!r}: there are {list(self._names)}")
            key = self._names.index(key)
        return super().__getitem__(key)

    def __repr__(self) -> str:
        pairs = zip(self._names, self, strict=True)
        return f"Results({', '.join(f'{n}={item!r}' if n else repr(item) for n, item in pairs)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._names, tuple(self))


def _unpickle(names: Names, items: tuple[Any, ...]) -> tuple[Any, ...]:
    return result_tuple(names)(items)


@cache
def result_tuple(names: Names) -> Callable[[Iterable[Any]], tuple[Any, ...]]:
    """What makes results with these names, which is `tuple` if none has one."""
    if not any(names):
        return tuple
    attributes = {
        name: property(operator.itemgetter(names.index(name)))
        for name in names
        if name and not name.startswith("_")
    }
    fields = tuple(name or f"_{number}" for number, name in enumerate(names))
    own = {"__slots__": (), "_names": names, "_fields": fields}
    return partial(tuple.__new__, type("Results", (Results,), attributes | own))
