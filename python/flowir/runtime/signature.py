"""What an entry function takes and gives, and the checks of a call against it.

Native code gets its arguments as 64-bit words. A scalar is one word. A buffer is its address, then
its dimensions, then its strides if its type has a layout.
"""

import math
import numbers
import struct
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from flowir.support.dtypes import DTYPES, record_of, type_name

Sizes = tuple[int | None, ...]

_FIELDS_OF_VERSION_2 = ("name", "dims", "is_seed")


def describe_dtype(dtype: np.dtype) -> str:
    """A dtype by both of its names, as in `float32 (f32)`."""
    try:
        return f"{dtype.name} ({type_name(dtype)})"
    except ValueError:
        return str(dtype)


def describe_shape(shape: Sequence[int | str | None]) -> str:
    """A shape as NumPy prints it, with a name or `?` for a size that may be anything."""
    sizes = ["?" if size is None else str(size) for size in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


@dataclass(frozen=True)
class Value:
    """One argument or result, as the source program declared it."""

    label: str
    kind: Literal["tensor", "memref", "scalar"]
    element: str
    shape: Sizes = ()
    bounds: Sizes | None = None
    strides: Sizes | None = None
    """In elements, for a memref whose layout is not the identity."""
    out_param: bool = False
    name: str | None = None
    dims: tuple[str, ...] = ()
    """The name of each dimension, which may be empty, or nothing if none has one."""
    is_seed: bool = False

    @cached_property
    def dtype(self) -> np.dtype:
        return DTYPES[self.element]

    @property
    def word_count(self) -> int:
        """The words that this takes as an argument."""
        return 1 + len(self.shape) + len(self.strides or ())

    @property
    def named_shape(self) -> tuple[int | str | None, ...]:
        pairs = zip_longest(self.shape, self.dims)
        return tuple(name or None if size is None else size for size, name in pairs)

    def describe_axis(self, axis: int) -> str:
        name = f" ({self.dims[axis]!r})" if self.dims and self.dims[axis] else ""
        return f"dimension {axis}{name} of {self.label}"

    def __str__(self) -> str:
        dims = "".join(f"{'?' if size is None else size}x" for size in self.shape)
        return self.element if self.kind == "scalar" else f"{self.kind}<{dims}{self.element}>"

    @cached_property
    def _limits(self) -> list[tuple[int, int, int]]:
        """Each dimension that is restricted, with its least and its greatest size."""
        fixed = [(axis, size, size) for axis, size in enumerate(self.shape) if size is not None]
        return fixed + [
            (n, 0, size) for n, size in enumerate(self.bounds or ()) if size is not None
        ]

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Whether an array may have this shape."""
        if len(shape) != len(self.shape):
            return False
        for axis, least, greatest in self._limits:  # noqa: SIM110  (A generator is slower.)
            if not least <= shape[axis] <= greatest:
                return False
        return True

    def check(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        """Refuse an array of another dtype or shape, or one beyond the bounds."""
        if dtype != self.dtype:
            raise TypeError(
                f"{self.label} must have dtype {self.dtype.name} ({self.element}), "
                f"but has {describe_dtype(dtype)}"
            )
        if shape == self.shape or self.admits(shape):
            return
        if len(shape) != len(self.shape) or any(
            wanted is not None and wanted != size
            for wanted, size in zip(self.shape, shape, strict=True)
        ):
            raise ValueError(
                f"{self.label} must have rank {len(self.shape)} and shape "
                f"{describe_shape(self.named_shape)}, but has shape {tuple(shape)}"
            )
        for axis, bound in enumerate(self.bounds or ()):
            if bound is not None and shape[axis] > bound:
                raise ValueError(
                    f"{self.describe_axis(axis)} must be at most its bound, {bound}, "
                    f"but is {shape[axis]}"
                )

    def check_out(self, array: Any, is_writable: bool) -> None:
        """Refuse an array of `out`, as far as is possible before the call."""
        try:
            self.check(array.shape, array.dtype)
        except (TypeError, ValueError) as error:
            raise type(error)(f"out for {error}") from None
        if not is_writable:
            raise ValueError(f"out for {self.label} must be writable, but is read-only")

    def check_out_shape(self, array: Any, shape: tuple[int, ...]) -> None:
        if array.shape != shape:
            raise ValueError(f"out for {self.label} must have shape {shape}, but has {array.shape}")

    def from_number(self, number: object) -> np.ndarray:
        """A Python number as an array of no dimensions, unless that would change its value."""
        dtype = self.dtype
        if record_of(self.element).kind == "float":
            if isinstance(number, bool) or not isinstance(number, numbers.Real):
                raise TypeError(f"{self.label} must be a number ({self}), but is {number!r:.60}")
            try:
                with np.errstate(over="raise"):
                    return np.array(float(number)).astype(dtype)
            except (OverflowError, FloatingPointError):
                raise ValueError(f"{self.label} must fit {self}, but is {number!r:.60}") from None
        if not isinstance(number, numbers.Integral):
            wanted = "a bool" if dtype.kind == "b" else "an integer"
            raise TypeError(f"{self.label} must be {wanted} ({self}), but is {number!r:.60}")
        low, high = self._range
        if not low <= int(number) <= high:
            raise ValueError(f"{self.label} must be from {low} to {high} ({self}), but is {number}")
        return np.array(number, dtype)

    @cached_property
    def _range(self) -> tuple[int, int]:
        if self.dtype.kind == "b":
            return 0, 1
        if self.dtype.kind not in "iu":  # NumPy does not know the integers under a byte.
            half = 1 << (int(self.element[1:]) - 1)
            return -half, half - 1
        limits = np.iinfo(self.dtype)
        return limits.min, limits.max

    def scalar_word(self, value: Any) -> int:
        """The word for a Python number, or for a NumPy scalar of exactly this type."""
        if type(value) is int and self.dtype.kind == "i":
            low, high = self._range
            if low <= value <= high:
                return value
        if type(value) is float and self.element in ("f32", "f64") and abs(value) < 3e38:
            return int.from_bytes(struct.pack(self.dtype.char, value), "little", signed=True)
        if isinstance(value, np.ndarray | np.generic) and not self._is_number(value):
            value = np.asarray(value, value.dtype.newbyteorder("="))
            self.check(value.shape, value.dtype)
        else:
            value = self.from_number(value)
        return int.from_bytes(value.tobytes(), "little", signed=True)

    def _is_number(self, value: np.ndarray | np.generic) -> bool:
        # NumPy's scalars come out of arithmetic and indexing, so they count as Python's do.
        return isinstance(value, numbers.Real) and value.dtype != self.dtype

    def strides_for(self, shape: tuple[int, ...]) -> list[int]:
        """Strides that this value's layout allows, for a buffer of `shape`."""
        fixed = list(zip(self.strides or (None,) * len(shape), shape, strict=True))
        extent = 1 + sum(abs(stride or 0) * max(size - 1, 0) for stride, size in fixed)
        strides = []
        for stride, size in reversed(fixed):
            strides.append(extent if stride is None else stride)
            extent *= max(size, 1) if stride is None else 1
        return strides[::-1]

    def byte_size(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape) * self.dtype.itemsize


class Axis(NamedTuple):
    """A dimension of an argument, and its place among the words of a call."""

    value: Value
    axis: int
    word: int


@dataclass(frozen=True)
class Signature:
    """An entry function. Each of its symbols is a `FlowirEntry` of runtime.h."""

    name: str
    symbol: str
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    shape_symbol: str | None = None
    """Gives the out-params' dynamic dimensions, from the words of the arguments."""
    workspace_bytes: int | None = 0
    workspace_symbol: str | None = None
    """Where `workspace_bytes` is None, gives them from the words of arguments and out-params."""
    workspace_alignment: int = 64
    takes_state: bool = False
    """Whether the address of a state follows the words of the workspace."""

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The arguments that a caller gives: all but the seed."""
        return tuple(value for value in self.arguments if not value.is_seed)

    def __str__(self) -> str:
        inputs, results = (
            ", ".join(f"{value.name}: {value}" if value.name else str(value) for value in side)
            for side in (self.inputs, self.results)
        )
        return f"@{self.name}({inputs}) -> ({results})"

    def check_count(self, count: int) -> None:
        """Refuse a call with too few or too many arguments."""
        if count != len(self.inputs):
            raise TypeError(f"{self} takes {len(self.inputs)} arguments, but got {count}")

    @cached_property
    def equal_sizes(self) -> list[tuple["Axis", "Axis"]]:
        """Each dimension of an argument whose name an earlier one has, after that one."""
        first: dict[str, Axis] = {}
        pairs, start = [], 0
        for value in self.arguments:
            for axis, name in enumerate(value.dims):
                here = Axis(value, axis, start + 1 + axis)
                if name and first.setdefault(name, here) is not here:
                    pairs.append((first[name], here))
            start += value.word_count
        return pairs

    def check_equal_sizes(self, words: Sequence[int]) -> None:
        """Refuse a call in which two dimensions of one name differ."""
        for first, other in self.equal_sizes:
            if words[first.word] != words[other.word]:
                raise ValueError(
                    f"{other.value.describe_axis(other.axis)} is {words[other.word]}, but must "
                    f"equal {first.value.describe_axis(first.axis)}, which is {words[first.word]}"
                )

    def out_items(self, out: Any) -> Sequence[Any]:
        """What `out` holds for each result."""
        if out is None:
            return [None] * len(self.results)
        items = out if isinstance(out, tuple | list) else (out,)
        if len(items) != len(self.results):
            raise ValueError(f"out must hold {len(self.results)} arrays, but holds {len(items)}")
        return items

    @property
    def format_version(self) -> int:
        """The first version of the artifact format that can hold this."""
        values = [*self.arguments, *self.results]
        return 2 if any(getattr(v, key) for v in values for key in _FIELDS_OF_VERSION_2) else 1

    def to_json(self) -> dict[str, Any]:
        """The fields, without the empty ones that a reader of version 1 would refuse."""
        fields = asdict(self)
        if not self.takes_state:
            del fields["takes_state"]
        for item in (*fields["arguments"], *fields["results"]):
            for key in _FIELDS_OF_VERSION_2:
                if not item[key]:
                    del item[key]
        return fields

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Signature":
        """The inverse of `to_json`."""

        def value(item: dict[str, Any]) -> Value:
            return Value(**{k: tuple(v) if isinstance(v, list) else v for k, v in item.items()})  # type: ignore[arg-type]

        sides = {side: tuple(map(value, fields[side])) for side in ("arguments", "results")}
        return Signature(**{**fields, **sides})
