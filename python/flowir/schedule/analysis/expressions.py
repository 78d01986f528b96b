"""Index expressions: integer combinations of values, and of ops that are not linear."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from mlir import ir


@dataclass(frozen=True)
class Leaf:
    """A value about which nothing is known but its identity.

    A primed leaf is the same value in another iteration.
    """

    value: ir.Value
    primed: bool = False


@dataclass(frozen=True)
class Call:
    """The result of an op that gives equal results for equal arguments."""

    name: str
    arguments: tuple["Expr", ...]
    type: ir.Type
    attributes: tuple[tuple[str, ir.Attribute], ...] = ()


Atom = Leaf | Call


class Expr:
    """A constant plus atoms times integers. A value of another type than index is a lone atom."""

    def __init__(self, terms: Mapping[Atom, int] = {}, constant: int = 0) -> None:
        self.terms = {atom: factor for atom, factor in terms.items() if factor}
        self.constant = constant
        self._hash = hash((frozenset(self.terms.items()), constant))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Expr) or self._hash != other._hash:
            return False
        return self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: "Expr | int") -> "Expr":
        other = expr(other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Expr(terms, self.constant + other.constant)

    def __sub__(self, other: "Expr | int") -> "Expr":
        return self + expr(other) * -1

    def __mul__(self, other: "Expr | int") -> "Expr":
        other = expr(other)
        if not other.terms:
            scale = other.constant
            return Expr({atom: n * scale for atom, n in self.terms.items()}, self.constant * scale)
        return call("arith.muli", self, other) if self.terms else other * self

    def __floordiv__(self, other: "Expr | int") -> "Expr":
        """Unsigned division: both sides must not be negative."""
        other = expr(other)
        if other.value == 1:
            return self
        if self.value is not None and other.value:
            return expr(self.value // other.value)
        return call("arith.divui", self, other)

    def __mod__(self, other: "Expr | int") -> "Expr":
        """The remainder of unsigned division."""
        other = expr(other)
        if other.value == 1:
            return expr(0)
        if self.value is not None and other.value:
            return expr(self.value % other.value)
        return call("arith.remui", self, other)

    @property
    def value(self) -> int | None:
        """The expression as a number, if it is one."""
        return None if self.terms else self.constant

    @property
    def atom(self) -> Atom | None:
        """The expression as an atom, if it is just one."""
        lone = self.constant == 0 and list(self.terms.values()) == [1]
        return next(iter(self.terms)) if lone else None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """Every atom at any depth, each after those in its arguments."""
        found: dict[Atom, None] = {}
        for atom in self.terms:
            if isinstance(atom, Call):
                found.update((inner, None) for part in atom.arguments for inner in part.atoms)
            found[atom] = None
        return tuple(found)

    def values(self) -> Iterator[ir.Value]:
        """The values that the expression depends on."""
        return (atom.value for atom in self.atoms if isinstance(atom, Leaf))

    def substitute(self, replace: Callable[[Leaf], "Expr | None"]) -> "Expr":
        """The expression with each leaf replaced by `replace(leaf)`, unless that is None."""
        done: dict[Atom, Expr] = {}

        def rebuild(part: Expr) -> Expr:
            return total(done[atom] * factor for atom, factor in part.terms.items()) + part.constant

        for atom in self.atoms:
            if isinstance(atom, Leaf):
                done[atom] = replace(atom) or expr(atom)
            else:
                arguments = tuple(map(rebuild, atom.arguments))
                done[atom] = expr(Call(atom.name, arguments, atom.type, atom.attributes))
        return rebuild(self)


def expr(thing: Expr | Atom | ir.Value | int) -> Expr:
    """`thing` as an expression. A value becomes a leaf."""
    if isinstance(thing, Expr):
        return thing
    if isinstance(thing, int):
        return Expr({}, thing)
    return Expr({Leaf(thing) if isinstance(thing, ir.Value) else thing: 1})


def call(name: str, *arguments: Expr | int) -> Expr:
    """An op that gives an index."""
    return expr(Call(name, tuple(map(expr, arguments)), ir.IndexType.get()))


def total(parts: Iterable[Expr]) -> Expr:
    return sum(parts, Expr())


def maximum(left: Expr, right: Expr | int) -> Expr:
    difference = (left - right).value
    if difference is None:
        return call("arith.maxsi", left, right)
    return left if difference >= 0 else expr(right)


def minimum(left: Expr, right: Expr | int) -> Expr:
    difference = (left - right).value
    if difference is None:
        return call("arith.minsi", left, right)
    return left if difference <= 0 else expr(right)
