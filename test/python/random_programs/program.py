"""A program under construction: its text, and the value of each tensor as a NumPy array.

Floats are held as f64, and a step is only kept if its results are exact in the program's own type.
So no reassociation or fused multiply-add can change a result, and results compare for equality.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from flowir.support.dtypes import numpy_dtype

FLOATS = {"f16": 11, "bf16": 8, "f32": 24, "f64": 53}  # with the bits of their significands
INTEGERS = ("i8", "i16", "i32", "i64")
_TYPES = ("f32",) * 6 + (*FLOATS, *INTEGERS, "i1")
_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 31, 33, 64, 70, 129, 300)

T = TypeVar("T")


class Retry(Exception):
    """The step does not suit the tensors at hand, or would not be exact."""


def require(condition: Any) -> None:
    if not np.all(condition):
        raise Retry


@dataclass(frozen=True)
class Size:
    number: int
    name: str | None = None  # the value that holds a dynamic size

    def __str__(self) -> str:
        return self.name or str(self.number)


@dataclass(frozen=True)
class Tensor:
    name: str
    element: str
    array: np.ndarray
    dynamic: tuple[bool, ...]

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def type(self) -> str:
        sizes = zip(self.array.shape, self.dynamic, strict=True)
        return (
            f"tensor<{''.join('?x' if dynamic else f'{n}x' for n, dynamic in sizes)}{self.element}>"
        )

    @property
    def stored(self) -> np.ndarray:
        return self.array.astype(numpy_dtype(self.element))

    @property
    def attribute(self) -> str:
        if self.element in ("i1", "i2", "i4"):
            return f"dense<{self.array.astype(int).tolist()}> : {self.type}"
        return f'dense<"0x{self.stored.tobytes().hex()}"> : {self.type}'


def held(array: Any, element: str) -> np.ndarray:
    """`array` as the reference holds it. Integers wrap around, and floats must be exact."""
    array = np.asarray(array)
    if element not in FLOATS:
        return array.astype(numpy_dtype(element))
    array = array.astype(np.float64)
    require((array.astype(numpy_dtype(element)).astype(np.float64) == array) | np.isnan(array))
    return array


def literal(number: Any, element: str) -> str:
    if element == "i1":
        return str(int(number))
    if element not in FLOATS:
        return str(number)
    stored = np.asarray(number).astype(numpy_dtype(element))
    return f"0x{stored.view(f'u{stored.itemsize}'):0{2 * stored.itemsize}X}"


class Program:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = np.random.default_rng(seed)
        self.lines: list[str] = []
        self.arguments: list[Tensor] = []
        self.tensors: list[Tensor] = []
        self.results: list[Tensor] = []
        self.approximate: set[str] = set()  # names of results that are compared with a tolerance
        self.unsigned: set[str] = set()  # names of those that are unsigned at the boundary
        self.globals: list[
            tuple[Tensor, Tensor]
        ] = []  # what each part of the state was and becomes
        self._count, self._start = 0, None
        self.dynamic_share = self.pick([0, 0, 0.4, 1])
        self.special_share = self.pick([0, 0, 0, 0.03])
        self.zero_share = self.pick([0] * 9 + [0.2])
        self.most_elements = self.pick([300, 3000, 3000, 20_000, 20_000, 200_000])

    def pick(self, choices: Sequence[T]) -> T:
        require(len(choices))
        return choices[self.random.integers(len(choices))]

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return [items[i] for i in self.random.permutation(len(items))]

    def sometimes_shuffled(self, items: Sequence[T]) -> list[T]:
        return self.shuffled(items) if self.chance(0.35) else list(items)

    def any_type(self) -> str:
        return self.pick(_TYPES)

    def any_size(self) -> int:
        return 0 if self.chance(self.zero_share) else self.pick(_SIZES)

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def emit(self, text: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {text}")
        return name

    def scalar(self, number: Any, element: str) -> str:
        return self.emit(f"arith.constant {literal(number, element)} : {element}")

    def data(self, shape: Sequence[int], element: str) -> np.ndarray:
        require(np.prod(shape) <= self.most_elements)
        array = self.random.integers(-3, 4, shape)
        if element in FLOATS:
            special = self.random.choice([np.nan, np.inf, -np.inf, -0.0], shape)
            return np.where(self.random.random(shape) < self.special_share, special, array)
        if element in INTEGERS and self.special_share:
            array = self.random.integers(-(2**63), 2**63, shape)
        return held(array > 0 if element == "i1" else array, element)

    def source(self, array: np.ndarray, element: str, constant_share: float = 0.25) -> Tensor:
        """A new argument or constant."""
        if 0 < array.size <= 20_000 and self.chance(constant_share):
            tensor = Tensor(self.name(), element, array, (False,) * array.ndim)
            self.lines.append(f"{tensor.name} = arith.constant {tensor.attribute}")
            return tensor
        dynamic = tuple(self.chance(self.dynamic_share) for _ in array.shape)
        self.arguments.append(Tensor(self.name(), element, array, dynamic))
        return self.arguments[-1]

    def shaped(self, shape: Sequence[int], element: str, constant_share: float = 0.25) -> Tensor:
        """A tensor of this shape and type: an earlier one if there is one, most of the time."""
        earlier = [t for t in self.tensors if (t.array.shape, t.element) == (tuple(shape), element)]
        if earlier and self.chance(0.8):
            return self.pick(earlier)
        return self.source(self.data(shape, element), element, constant_share)

    @contextmanager
    def starting_from(self, tensor: Tensor) -> Iterator[None]:
        self._start = tensor
        try:
            yield
        finally:
            self._start = None

    def operand(self, least_rank: int = 0) -> Tensor:
        """The tensor that a step starts from: mostly the latest."""
        if self._start is not None:
            require(self._start.rank >= least_rank)
            return self._start
        if self.tensors and self.chance(0.9):
            tensor = self.tensors[-1] if self.chance(0.75) else self.pick(self.tensors)
            require(tensor.rank >= least_rank)
            return tensor
        rank = max(least_rank, self.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4]))
        element = self.any_type()
        return self.source(self.data([self.any_size() for _ in range(rank)], element), element, 0.1)

    def sizes(self, tensor: Tensor) -> list[Size]:
        def query(axis: int) -> str:
            return self.emit(
                f"tensor.dim {tensor.name}, {self.scalar(axis, 'index')} : {tensor.type}"
            )

        return [
            Size(number, query(axis) if tensor.dynamic[axis] else None)
            for axis, number in enumerate(tensor.array.shape)
        ]

    def scaled(self, size: Size, offset: int, divisor: int = 1) -> Size:
        """`(size + offset) // divisor`, which must not be negative."""
        require(size.number + offset >= 0)
        name = size.name and self.emit(
            f"affine.apply affine_map<()[s] -> ((s + {offset}) floordiv {divisor})>()[{size.name}]"
        )
        return Size((size.number + offset) // divisor, name)

    def empty(self, sizes: Sequence[Size], element: str) -> Tensor:
        shape = [size.number for size in sizes]
        require(np.prod(shape) <= self.most_elements)
        dynamic = tuple(size.name is not None for size in sizes)
        tensor = Tensor(self.name(), element, held(np.zeros(shape), element), dynamic)
        operands = ", ".join(size.name for size in sizes if size.name)
        self.lines.append(f"{tensor.name} = tensor.empty({operands}) : {tensor.type}")
        return tensor

    def filled(self, sizes: Sequence[Size], element: str, number: Any) -> Tensor:
        out, scalar = self.empty(sizes, element), self.scalar(number, element)
        name = self.emit(f"linalg.fill ins({scalar} : {element}) outs({typed(out)}) -> {out.type}")
        return Tensor(name, element, held(np.full(out.array.shape, number), element), out.dynamic)

    def define(self, text: str, like: Sequence[Tensor], arrays: Sequence[Any]) -> list[Tensor]:
        """Add an op whose results have the types of `like` and the values `arrays`."""
        results = [
            Tensor(
                self.name(),
                t.element,
                held(np.broadcast_to(a, t.array.shape), t.element),
                t.dynamic,
            )
            for t, a in zip(like, arrays, strict=True)
        ]
        self.lines.append(f"{', '.join(result.name for result in results)} = {text}")
        return results

    def outside(self, tensor: Tensor) -> np.ndarray:
        """An argument or a result, as a caller has it."""
        stored = tensor.stored
        return stored.view(f"u{stored.itemsize}") if tensor.name in self.unsigned else stored

    def text(self, name: str = "main") -> str:
        """The function `name`. If it has state, the function `name_state` returns that."""

        def noted(t: Tensor) -> str:
            return t.type + " {flowir.unsigned}" * (t.name in self.unsigned)

        def function(name: str, arguments: list[Tensor], lines: list[str], results: list) -> str:
            given = ", ".join(f"{t.name}: {noted(t)}" for t in arguments)
            body = "\n  ".join([*lines, f"return {typed(*results)}"])
            types = ", ".join(map(noted, results))
            return f"func.func @{name}({given}) -> ({types}) {{\n  {body}\n}}\n"

        text, loads, stores = "", [], []
        for old, new in self.globals:
            symbol = f"@{name}_{old.name[1:]}"
            text += f"ml_program.global private mutable {symbol}({old.attribute}) : {old.type}\n"
            loads.append(f"{old.name} = ml_program.global_load {symbol} : {old.type}")
            stores.append(f"ml_program.global_store {symbol} = {new.name} : {old.type}")
        if loads:
            text += function(f"{name}_state", [], loads, [old for old, _ in self.globals])
        return text + function(name, self.arguments, loads + self.lines + stores, self.results)


def typed(*tensors: Tensor) -> str:
    return f"{', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)}"
