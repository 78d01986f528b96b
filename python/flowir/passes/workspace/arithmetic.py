"""The meaning of integer and affine ops as symbolic sizes. A boolean is 0 or 1."""

import operator
from collections.abc import Callable, Sequence

from mlir import ir

from flowir.symbolic.sizes import (
    Size,
    as_size,
    if_negative,
    maximum,
    minimum,
    quotient,
    remainder,
    unsigned,
)

_Rule = Callable[[Size, Size], Size | None]


def width_of(type: ir.Type) -> int | None:
    """The bits of an index or a signless integer of at most 64 bits."""
    if isinstance(type, ir.IndexType):
        return 64
    if isinstance(type, ir.IntegerType) and type.is_signless and type.width <= 64:
        return type.width
    return None


def ceil_quotient(a: Size, b: Size) -> Size:
    return quotient(a + b - 1, b)


def select(condition: Size, then: Size, otherwise: Size) -> Size:
    """`then` where the boolean `condition` holds."""
    atoms = list(condition.atoms())
    if len(atoms) == 1 and condition is as_size(atoms[0]) and len(atoms[0].operands) == 3:
        test = atoms[0].operands[0]
        if condition is if_negative(test, 1, 0):
            return if_negative(test, then, otherwise)
    return if_negative(-condition, then, otherwise)


def affine_results(map: ir.AffineMap, operands: Sequence[Size]) -> list[Size]:
    """The results of a map for its dimensions and then its symbols."""

    def value(expr: ir.AffineExpr) -> Size:
        if isinstance(expr, ir.AffineConstantExpr):
            return as_size(expr.value)
        if isinstance(expr, ir.AffineDimExpr):
            return operands[expr.position]
        if isinstance(expr, ir.AffineSymbolExpr):
            return operands[map.n_dims + expr.position]
        return _AFFINE[type(expr)](value(expr.lhs), value(expr.rhs))

    return [value(result) for result in map.results]


def result_of(op: ir.Operation, operand: Callable[[ir.Value], Size]) -> Size | None:
    """The one integer result of an arith, index or affine op, if sizes can express it."""
    dialect, _, name = op.name.partition(".")
    width = width_of(op.results[0].type)
    if name == "constant":
        number = int(op.attributes["value"].value)
        return as_size(abs(number) if width == 1 else number)
    if width is None or not all(width_of(value.type) for value in op.operands):
        return None
    operands = [operand(value) for value in op.operands]
    result = None
    if dialect == "affine":
        if combine := {"apply": maximum, "max": maximum, "min": minimum}.get(name):
            result = combine(*affine_results(op.attributes["map"].value, operands))
    elif name == "cmpi" and width_of(op.operands[0].type) != 1:
        result = _compare(op.attributes["predicate"].value, *operands)
    elif name in _SIGNED_CASTS or name in _UNSIGNED_CASTS:
        is_boolean = width_of(op.operands[0].type) == 1
        if name in _SIGNED_CASTS:
            result = -operands[0] if is_boolean else operands[0]
        elif operands[0].low >= 0:
            result = operands[0]
    elif rule := (_LOGIC if width == 1 else _BINARY).get(name):
        result = rule(*operands)
    if result is None or width == 64:
        return result
    # Narrow integers wrap at sizes that real programs have, so they must provably not.
    low, high = (0, 1) if width == 1 else (-(2 ** (width - 1)), 2 ** (width - 1) - 1)
    return result if low <= result.low and result.high <= high else None


def _compare(predicate: int, a: Size, b: Size) -> Size | None:
    equal, unequal, is_unsigned = predicate == 0, predicate == 1, predicate >= 6
    if equal or unequal:
        return if_negative(a - b, int(unequal), if_negative(b - a, int(unequal), int(equal)))
    if is_unsigned and min(a.low, b.low) < 0:
        return None
    less, at_most, greater, at_least = a - b, a - b - 1, b - a, b - a - 1
    return if_negative((less, at_most, greater, at_least)[(predicate - 2) % 4], 1, 0)


def _dividing(rule: Callable[[Size, Size], Size]) -> _Rule:
    return lambda a, b: None if b.high < 0 else rule(a, b)


def _toward_zero(rule: Callable[[Size, Size], Size]) -> _Rule:
    return _dividing(lambda a, b: if_negative(a, -rule(-a, b), rule(a, b)))


def _of_unsigned(rule: Callable[[Size, Size], Size]) -> _Rule:
    return lambda a, b: None if min(a.high, b.high) < 0 else rule(unsigned(a), unsigned(b))


def _shifting(rule: _Rule) -> _Rule:
    return lambda a, b: rule(a, as_size(1 << int(b.low))) if b.constant in range(63) else None


def _masked(a: Size, mask: Size) -> Size | None:
    bits = mask.constant
    if bits is not None and bits >= 0 and bits & (bits + 1) == 0:
        return remainder(a, mask + 1)
    if bits is not None and bits < 0 and -bits & (-bits - 1) == 0:
        return quotient(a, -bits) * -bits
    return None


_AFFINE: dict[type, Callable[[Size, Size], Size]] = {
    ir.AffineAddExpr: operator.add,
    ir.AffineMulExpr: operator.mul,
    ir.AffineModExpr: remainder,
    ir.AffineFloorDivExpr: quotient,
    ir.AffineCeilDivExpr: ceil_quotient,
}
_SIGNED_CASTS = ("index_cast", "extsi", "trunci", "casts")
_UNSIGNED_CASTS = ("index_castui", "extui", "castu")
_LOGIC: dict[str, _Rule] = {
    "andi": minimum,
    "ori": maximum,
    "xori": lambda a, b: select(a, -b + 1, b),
}
# Each rule under its name in arith and in index.
_RULES: dict[tuple[str, str], _Rule] = {
    ("addi", "add"): operator.add,
    ("subi", "sub"): operator.sub,
    ("muli", "mul"): operator.mul,
    ("divsi", "divs"): _toward_zero(quotient),
    ("remsi", "rems"): _toward_zero(remainder),
    ("floordivsi", "floordivs"): _dividing(quotient),
    ("ceildivsi", "ceildivs"): _dividing(ceil_quotient),
    ("divui", "divu"): _of_unsigned(quotient),
    ("remui", "remu"): _of_unsigned(remainder),
    ("ceildivui", "ceildivu"): _of_unsigned(ceil_quotient),
    ("maxsi", "maxs"): maximum,
    ("minsi", "mins"): minimum,
    ("maxui", "maxu"): _of_unsigned(maximum),
    ("minui", "minu"): _of_unsigned(minimum),
    ("shli", "shl"): _shifting(operator.mul),
    ("shrsi", "shrs"): _shifting(quotient),
    ("shrui", "shru"): _shifting(_of_unsigned(quotient)),
    ("andi", "and"): _masked,
}
_BINARY = {name: rule for names, rule in _RULES.items() for name in names}
