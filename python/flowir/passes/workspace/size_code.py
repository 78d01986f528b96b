"""Build the arithmetic that computes symbolic sizes at run time."""

import functools
from collections.abc import Callable, Iterable

from mlir import ir
from mlir.dialects import arith

from flowir.ir import build
from flowir.ir.tensor_ops import index_cast
from flowir.symbolic.evaluation import postorder
from flowir.symbolic.polynomial import terms_of
from flowir.symbolic.sizes import Atom, Kind, Size, as_size

INDEX_MAX = 2**63 - 1

_Checked = tuple[ir.Value, ir.Value | None]
"""A value, and a boolean that tells whether it is garbage; None if it never is."""
_Predicate = arith.CmpIPredicate


def input_value(values: Iterable[ir.Value], argument: int, dimension: int) -> ir.Value:
    """An input of a size, as an index, from a function's arguments or a call's operands."""
    value = list(values)[argument]
    if dimension >= 0:
        return build.index(build.dim(value, dimension))
    return index_cast(value, ir.IndexType.get())


class SizeCode:
    """Emits each size once, at the current insertion point, which must dominate all later ones."""

    def __init__(self, input: Callable[[int, int], ir.Value], *, checked: bool = False) -> None:
        self._input, self._checked = input, checked
        self._atoms: dict[Atom, _Checked] = {}
        self._emitted: set[Atom] = set()
        self._sizes: dict[Size, _Checked] = {}
        self._terms: dict[tuple[tuple[Atom, ...], int], _Checked] = {}
        self._constant = functools.cache(build.index)

    def value(self, size: Size) -> ir.Value:
        """`size` as an index. If `checked`, it is -1 after an overflow anywhere on the way."""
        for atom in postorder([size], self._emitted):
            self._atoms[atom] = self._atom(atom)
        value, overflow = self._polynomial(size)
        return value if overflow is None else arith.select(overflow, self._constant(-1), value)

    def _polynomial(self, size: Size) -> _Checked:
        if size not in self._sizes:
            terms = [self._term(*term) for term in terms_of(size)]
            self._sizes[size] = functools.reduce(self._add, terms)
        return self._sizes[size]

    def _term(self, atoms: tuple[Atom, ...], factor: int) -> _Checked:
        if (atoms, factor) not in self._terms:
            factors = [self._atoms[atom] for atom in atoms]
            if not -INDEX_MAX - 1 <= factor <= INDEX_MAX:
                true = build.constant(1, ir.IntegerType.get_signless(1)) if self._checked else None
                factors.append((self._constant(-1), true))
            elif factor != 1 or not factors:
                factors.append((self._constant(factor), None))
            self._terms[atoms, factor] = functools.reduce(self._multiply, factors)
        return self._terms[atoms, factor]

    def _atom(self, atom: Atom) -> _Checked:
        if atom.kind is Kind.INPUT:
            return self._input(*atom.label), None
        if atom.kind is Kind.IF_NEGATIVE:
            return self._choose(*atom.operands)
        operands = [self._polynomial(operand) for operand in atom.operands]
        values, flags = [value for value, _ in operands], [flag for _, flag in operands]
        match atom.kind:
            case Kind.PRODUCT:
                return self._multiply(*operands)
            case Kind.MAX | Kind.MIN:
                pick = arith.maxsi if atom.kind is Kind.MAX else arith.minsi
                return functools.reduce(pick, values), _any(flags)
            case Kind.QUOTIENT | Kind.REMAINDER:
                value, flag = self._divide(atom, *values)
                return value, _any([*flags, flag])
            case Kind.UNSIGNED:
                return values[0], _any(
                    [*flags, self._is_negative(values[0]) if self._checked else None]
                )
        raise ValueError(f"a size with a {atom.kind.name} atom cannot be computed from shapes")

    def _choose(self, test: Size, *ways: Size) -> _Checked:
        # Compare the two sides: their difference would overflow next to the extreme integers.
        left = Size.from_terms({atoms: n for atoms, n in test.terms.items() if atoms and n > 0})
        if left == 0:
            left = as_size(test.constant_term)
        right = left - test
        if right.low > INDEX_MAX or left.high < -INDEX_MAX - 1:
            return self._polynomial(ways[0])
        if left.low > INDEX_MAX or right.high < -INDEX_MAX - 1:
            return self._polynomial(ways[1])
        sides = [self._polynomial(side) for side in (left, right)]
        is_less = arith.cmpi(_Predicate.slt, sides[0][0], sides[1][0])
        values, flags = zip(*map(self._polynomial, ways), strict=True)
        taken = None  # An overflow in the way that is not taken does no harm.
        if any(flag is not None for flag in flags):
            false = build.constant(0, is_less.type)
            taken = arith.select(is_less, *(false if flag is None else flag for flag in flags))
        return arith.select(is_less, *values), _any([sides[0][1], sides[1][1], taken])

    def _divide(self, atom: Atom, a: ir.Value, b: ir.Value) -> _Checked:
        positive = atom.operands[1].low > 0
        divisor = b if positive else arith.maxsi(b, self._constant(1))
        result = (arith.divui if atom.operands[0].low >= 0 else arith.floordivsi)(a, divisor)
        if atom.kind is Kind.REMAINDER:
            result = arith.subi(a, arith.muli(result, divisor))
        if positive:
            return result, None
        is_zero = arith.cmpi(_Predicate.eq, b, self._constant(0))
        flag = self._is_negative(b) if self._checked else None
        return arith.select(is_zero, b, result), flag

    def _add(self, a: _Checked, b: _Checked) -> _Checked:
        total = arith.addi(a[0], b[0])
        if not self._checked:
            return total, None
        # A sum has overflowed if its sign differs from the signs of both its operands.
        signs = arith.andi(arith.xori(total, a[0]), arith.xori(total, b[0]))
        return total, _any([a[1], b[1], self._is_negative(signs)])

    def _multiply(self, a: _Checked, b: _Checked) -> _Checked:
        if not self._checked:
            return arith.muli(a[0], b[0]), None
        low, high = arith.MulSIExtendedOp(a[0], b[0]).results
        lost = arith.cmpi(_Predicate.ne, high, arith.shrsi(low, self._constant(63)))
        return low, _any([a[1], b[1], lost])

    def _is_negative(self, value: ir.Value) -> ir.Value:
        return arith.cmpi(_Predicate.slt, value, self._constant(0))


def _any(flags: Iterable[ir.Value | None]) -> ir.Value | None:
    present = [flag for flag in dict.fromkeys(flags) if flag is not None]
    return functools.reduce(arith.ori, present) if present else None
