"""Arrays on the command line: `3.5`, `2x2xf32=1,2,3,4`, `2x3xf32=0`, `@x.npy` and `random`."""

import math
import re
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from typing import IO

import numpy as np

from flowir.runtime.signature import Value
from flowir.support.dtypes import DTYPES, type_name

_TYPE = re.compile(r"((?:\d+x)*)(\w+)")
_BOOLEANS = {"true": True, "false": False}
_MOST_PRINTED = 1024


def parse_values(flag: str, texts: list[str], values: Sequence[Value]) -> dict[int, np.ndarray]:
    """The arrays of a repeated flag, by their position in `values`.

    `name=TEXT` and the members of `@all.npz` go by name. The others take the free places in order.
    """
    arrays: dict[int, np.ndarray] = {}
    unnamed = []
    for text in texts:
        if places := _named_by(text, values):
            place = max(places, key=lambda n: len(values[n].name or ""))
            rest = text.removeprefix(f"{values[place].name}=")
            found = {place: parse_value(rest, values[place], place)}
        elif _is_npz(text):
            found = _read_npz(text[1:], values)
        else:
            _refuse_unknown_name(flag, text, values)
            unnamed.append(text)
            continue
        if twice := sorted(found.keys() & arrays.keys()):
            raise ValueError(f"{flag} gives {values[twice[0]].label} twice")
        arrays |= found
    free = [place for place in range(len(values)) if place not in arrays]
    if len(unnamed) > len(free):
        raise ValueError(f"{flag} gives {len(arrays) + len(unnamed)} values for {len(values)}")
    return arrays | {n: parse_value(text, values[n], n) for n, text in zip(free, unnamed)}  # noqa: B905


def goes_by_name(text: str, values: Sequence[Value]) -> bool:
    return bool(_named_by(text, values)) or _is_npz(text)


def _named_by(text: str, values: Sequence[Value]) -> list[int]:
    return [n for n, value in enumerate(values) if value.name and text.startswith(f"{value.name}=")]


def _is_npz(text: str) -> bool:
    return text.startswith("@") and text.lower().endswith(".npz")


def _refuse_unknown_name(flag: str, text: str, values: Sequence[Value]) -> None:
    name, equals, rest = text.partition("=")
    names = [value.name for value in values if value.name]
    is_named = rest.startswith("@") or (names and not _type_in(name))
    if equals and is_named and not text.startswith("@"):
        known = f"the names are {names}" if names else "the source gives no names"
        raise ValueError(f"{flag}: {name!r} is no name here, and no type such as 2x3xf32; {known}")


def _type_in(text: str) -> re.Match[str] | None:
    match = _TYPE.fullmatch(text.strip())
    return match if match and match[2] in DTYPES else None


def parse_value(text: str, expected: Value, seed: int) -> np.ndarray:
    """The array that `text` stands for. What the text leaves open comes from `expected`."""
    if text.startswith("@"):
        with open(text[1:], "rb") as file:
            return _read_npy(file, text[1:], expected)
    if text.lower().endswith((".npy", ".npz")):
        raise ValueError(f"{expected.label}: to read a file, put @ before its name: @{text}")
    type_text, _, elements = text.rpartition("=")
    shape, element = expected.shape, expected.element
    if type_text:
        if not (match := _type_in(type_text)):
            raise ValueError(f"{expected.label}: {type_text!r} is not a type such as 2x3xf32")
        shape, element = tuple(map(int, match[1].split("x")[:-1])), match[2]
    if None in shape:
        example = str(expected).partition("<")[2][:-1].replace("?", "4")
        raise ValueError(
            f"{expected.label} is a {expected}, so give its shape, as in {example}={elements:.20}"
        )
    dims, dtype = tuple(size or 0 for size in shape), DTYPES[element]
    if elements.strip() == "random":
        return _random(dims, dtype, seed)
    scalar = Value(expected.label, "scalar", element)
    numbers = [_number(word, scalar) for word in re.split(r"[\s,\[\]]+", elements) if word]
    if len(numbers) == 1:
        return np.full(dims, numbers[0], dtype)
    if len(numbers) != math.prod(dims):
        needed = f"{math.prod(dims)} elements, or one for all"
        raise ValueError(f"{expected.label} needs {needed}, but {text!r:.60} has {len(numbers)}")
    return np.array(numbers, dtype).reshape(dims)


def _number(word: str, scalar: Value) -> np.ndarray:
    number: object = word
    if scalar.dtype.kind == "b":
        number = _BOOLEANS.get(word.lower(), word)
    if number is word:
        try:
            number = int(word) if scalar.dtype.kind in "biu" else float(word)
        except ValueError:
            number = word  # Refused just below, in the same words as for a call.
    return scalar.from_number(number)


def _random(shape: tuple[int, ...], dtype: np.dtype, seed: int) -> np.ndarray:
    generator = np.random.default_rng(seed)
    if dtype.kind in "biu":  # Integers are often indices or masks, and these are valid as both.
        return np.asarray(generator.integers(0, 2, shape)).astype(dtype)
    return np.asarray(generator.uniform(-1, 1, shape)).astype(dtype)


def _read_npz(path: str, values: Sequence[Value]) -> dict[int, np.ndarray]:
    """The members that have a value's name, or the `arr_N` that `numpy.savez` gives by default."""
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member.removesuffix(".npy") for member in archive.namelist()]
            for place, value in enumerate(values):
                name = value.name if value.name in members else f"arr_{place}"
                if name in members:
                    with archive.open(archive.namelist()[members.index(name)]) as file:
                        arrays[place] = _read_npy(file, f"{name!r} in {path}", value)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is not a whole .npz file: {error}") from None
    if values and not arrays:
        wanted = [value.name or f"arr_{place}" for place, value in enumerate(values)]
        raise ValueError(f"{path} has none of {wanted}: it holds {members}")
    return arrays


def _read_npy(file: IO[bytes], path: str, expected: Value) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About headers from Python 2, which do load.
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
            if file.read(1):  # Changed line endings shift the data, which would still load.
                raise ValueError("it is longer than its header says")
        except MemoryError:
            raise ValueError(f"{path} describes an array that does not fit in memory") from None
        except (ValueError, EOFError, SyntaxError, OverflowError, tokenize.TokenError) as error:
            raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None
    if expected.element == "bf16" and array.dtype == np.dtype("V2"):  # How NumPy saves bf16.
        return array.view(expected.dtype)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def format_value(array: np.ndarray) -> str:
    """An array in the syntax of `--input`. A large one is cut short."""
    shown = array.flat[:_MOST_PRINTED]
    if array.dtype.kind == "b":
        shown = shown.astype(np.uint8)
    words = [str(number).removesuffix(".0") for number in shown]
    rest = f",... ({array.size} elements)" if array.size > _MOST_PRINTED else ""
    dims = "".join(f"{size}x" for size in array.shape)
    return f"{dims}{type_name(array.dtype)}={','.join(words)}{rest}"


def difference(actual: np.ndarray, expected: np.ndarray, rtol: float, atol: float) -> str | None:
    """How two arrays differ, if they do. Integers must be equal."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        kinds = [f"{array.dtype.name} of shape {array.shape}" for array in (actual, expected)]
        return f"it is {kinds[0]}, but {kinds[1]} was expected"
    if actual.dtype.kind in "biu":
        same = actual == expected
    else:
        wide = [array.astype(np.float64) for array in (actual, expected)]
        same = np.isclose(wide[0], wide[1], rtol, atol, equal_nan=True)
    if np.all(same):
        return None
    first = tuple(map(int, np.unravel_index(np.argmin(same), actual.shape)))
    return (
        f"{actual.size - np.count_nonzero(same)} of {actual.size} elements differ; "
        f"at {list(first)} it is {actual[first]}, but {expected[first]} was expected"
    )
