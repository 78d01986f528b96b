"""Write each statement twice, as MLIR and as Python on NumPy arrays."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

SQUARE, FLAT, ROW, OPEN = "tensor<4x4xi32>", "tensor<16xi32>", "tensor<4xi32>", "tensor<?xi32>"
SHAPES = {SQUARE: (4, 4), FLAT: (16,), ROW: (4,)}
LOG = "memref<1xi32>"

_PRELUDE = """
state = {}

def put(x, where, part):
    x = x.copy()
    x[where] = part
    return x

def observe(x, log):
    log[:] = log * 31 + x.sum(dtype=np.int32)
"""


@dataclass(frozen=True)
class Var:
    name: str
    type: str

    def __str__(self) -> str:
        return f"%{self.name}"


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def types_of(values: Sequence[Var]) -> str:
    return listed([value.type for value in values])


def typed(values: Sequence[Var]) -> str:
    return f"{listed(values)} : {types_of(values)}"


def declared(values: Sequence[Var]) -> str:
    return listed([f"{value}: {value.type}" for value in values])


def names(values: Sequence[Var]) -> str:
    return "".join(f"{value.name}, " for value in values)


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: list[str]
    """The tensors, which follow the log and two indices."""
    results: list[str]


@dataclass(frozen=True)
class Program:
    """`@main` takes a log, two indices and some tensors.

    The log is a checksum of tensors seen on the way, which a wrong write would otherwise spare.
    """

    mlir: str
    python: str
    main: Signature
    sizes_may_be_data: bool
    """Whether the program may rightly be refused under `out-params`."""

    def inputs(self, seed: int) -> list[Any]:
        rng = np.random.default_rng(seed)
        shapes = [SHAPES.get(type) or (rng.choice([0, 1, 4, 7]),) for type in self.main.inputs]
        tensors = [rng.integers(-9, 10, shape, dtype=np.int32) for shape in shapes]
        return [np.zeros(1, np.int32), int(rng.integers(0, 3)), int(rng.integers(0, 12)), *tensors]

    def reference(self) -> Callable[..., tuple[np.ndarray, ...]]:
        """`@main` in NumPy, with a state of its own."""
        scope: dict[str, Any] = {"np": np}
        exec(_PRELUDE + self.python, scope)
        return scope["main"]


class Writer:
    """Writes the two texts, and keeps track of the values in scope."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.mlir: list[str] = []
        self.python: list[str] = []
        self.scope: list[Var] = []
        self.depth = 0
        self._count = 0

    def fresh(self, type: str) -> Var:
        self._count += 1
        return Var(f"v{self._count}", type)

    def write(self, mlir: str = "", python: str = "") -> None:
        self.mlir += ["  " * self.depth + mlir] if mlir else []
        self.python += ["  " * self.depth + python] if python else []

    def let(self, type: str, mlir: str, python: str, visible: bool = True) -> Var:
        value = self.fresh(type)
        self.write(f"{value} = {mlir}", f"{value.name} = {python}")
        self.scope += [value] if visible else []
        return value

    def assign(self, targets: Sequence[Var], values: Sequence[Var]) -> None:
        self.write(python=f"{names(targets)}= {names(values)}")

    @contextmanager
    def inside(self, *arguments: Var) -> Iterator[None]:
        outer, self.scope = self.scope, [*self.scope, *arguments]
        self.depth += 1
        yield
        self.depth -= 1
        self.scope = outer

    def number(self, value: int) -> Var:
        return self.let("index", f"arith.constant {value} : index", str(value), visible=False)

    def pick(self, type: str, among: Sequence[Var] = ()) -> Var:
        """A value in scope: mostly a recent one, so that values die and buffers are reused."""
        found = [value for value in among or self.scope if value.type == type]
        if not found:
            return self.constant(type)
        return self.rng.choice(found[-2:] if self.rng.random() < 0.7 else found)

    def constant(self, type: str) -> Var:
        if type == OPEN:
            row = self.constant(ROW)
            return self.let(OPEN, f"tensor.cast {row} : {ROW} to {OPEN}", row.name)
        values = np.random.default_rng(self.rng.randrange(99)).integers(-9, 10, SHAPES[type])
        text = values.tolist()
        return self.let(type, f"arith.constant dense<{text}> : {type}", f"np.int32({text})")

    def size(self, tensor: Var) -> Var:
        mlir = f"tensor.dim {tensor}, {self.number(0)} : {tensor.type}"
        return self.let("index", mlir, f"len({tensor.name})")

    def arithmetic(self, op: str, symbol: str, left: Var, right: Var) -> Var:
        python = symbol.format(left.name, right.name)
        return self.let("index", f"arith.{op} {left}, {right} : index", python, visible=False)

    def compare(self, op: str, symbol: str, left: Var, right: Var) -> Var:
        mlir = f"arith.cmpi {op}, {left}, {right} : index"
        return self.let("i1", mlir, f"{left.name} {symbol} {right.name}")

    def below(self, limit: Var | int) -> Var:
        """Some index in scope, modulo `limit`."""
        limit = self.number(limit) if isinstance(limit, int) else limit
        return self.arithmetic("remui", "{} % {}", self.pick("index"), limit)

    def condition(self) -> Var:
        return self.compare("eq", "==", self.below(2), self.number(self.rng.randrange(2)))
