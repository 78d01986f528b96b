"""Index expressions: integer combinations of values, and of ops that are not linear."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from mlir import ir

from flowir.symbolic.polynomial import Polynomial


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


class Expr(Polynomial[Atom]):
    """A constant plus atoms times integers. A value of another type than index is a lone atom."""

    def _multiplied(self, other: "Expr") -> "Expr":
        return call("arith.muli", self, other)

    def __floordiv__(self, other: "Expr | int") -> "Expr":
        """Unsigned division: both sides must not be negative."""
        other = expr(other)
        if other == 1:
            return self
        if self.constant is not None and other.constant:
            return expr(self.constant // other.constant)
        return call("arith.divui", self, other)

    def __mod__(self, other: "Expr | int") -> "Expr":
        """The remainder of unsigned division."""
        other = expr(other)
        if other == 1:
            return expr(0)
        if self.constant is not None and other.constant:
            return expr(self.constant % other.constant)
        return call("arith.remui", self, other)

    @cached_property
    def factors(self) -> dict[Atom, int]:
        """The terms other than the constant, each of which has one atom."""
        return {atoms[0]: factor for atoms, factor in self.terms.items() if atoms}

    @cached_property
    def all_atoms(self) -> tuple[Atom, ...]:
        """Every atom at any depth, each after those in its arguments."""
        found: dict[Atom, None] = {}
        for atom in self.factors:
            if isinstance(atom, Call):
                found.update((inner, None) for part in atom.arguments for inner in part.all_atoms)
            found[atom] = None
        return tuple(found)

    def values(self) -> Iterator[ir.Value]:
        """The values that the expression depends on."""
        return (atom.value for atom in self.all_atoms if isinstance(atom, Leaf))

    def substitute(self, replace: Callable[[Leaf], "Expr | None"]) -> "Expr":
        """The expression with each leaf replaced by `replace(leaf)`, unless that is None."""
        done: dict[Atom, Expr] = {}
        for atom in self.all_atoms:
            if isinstance(atom, Leaf):
                done[atom] = replace(atom) or expr(atom)
            else:
                arguments = tuple(part.replace_atoms(done.__getitem__) for part in atom.arguments)
                done[atom] = expr(Call(atom.name, arguments, atom.type, atom.attributes))
        return self.replace_atoms(done.__getitem__)


def expr(thing: Expr | Atom | ir.Value | int) -> Expr:
    """`thing` as an expression. A value becomes a leaf."""
    if isinstance(thing, Expr):
        return thing
    if isinstance(thing, int):
        return Expr({(): thing})
    return Expr({(Leaf(thing) if isinstance(thing, ir.Value) else thing,): 1})


def call(name: str, *arguments: Expr | int) -> Expr:
    """An op that gives an index."""
    return expr(Call(name, tuple(map(expr, arguments)), ir.IndexType.get()))


def maximum(left: Expr, right: Expr | int) -> Expr:
    difference = (left - right).constant
    if difference is None:
        return call("arith.maxsi", left, right)
    return left if difference >= 0 else expr(right)


def minimum(left: Expr, right: Expr | int) -> Expr:
    difference = (left - right).constant
    if difference is None:
        return call("arith.minsi", left, right)
    return left if difference <= 0 else expr(right)
