"""Arithmetic and checks on sizes, which are ints or polynomials. `+`, `-` and `*` need no help."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, cf

from flowir.frontends.ops.context import current
from flowir.frontends.ops.refusals import Unsupported
from flowir.ir import build
from flowir.ir.values import MOST_ELEMENTS
from flowir.symbolic.facts import ANY
from flowir.symbolic.polynomial import Size, exact_quotient, terms_of

Shape = tuple[Size, ...]


def simplified(size: Size) -> Size:
    """`size` in the earliest symbols, or as an int if a check has fixed it."""
    return size if isinstance(size, int) else current().facts.normal(size)


def same_size(a: Size, b: Size) -> bool:
    """Whether `a == b` is certain."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return a == b or current().facts.equal(simplified(a), simplified(b))


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` is certain."""
    return a <= b if isinstance(a, int) and isinstance(b, int) else current().facts.at_most(a, b)


def mixed(sizes: Sequence[Size]) -> list[build.Size]:
    """Sizes as the builders of `flowir.ir` take them: ints, and values of type index."""
    return [size if isinstance(size, int) else current().value(size) for size in sizes]


def shape_of(value: ir.Value) -> Shape:
    """The shape of a tensor that nothing is known of: each dynamic size is a new symbol."""

    def size(axis: int) -> Size:
        return current().new_size(lambda: build.dim(value, axis), (0, MOST_ELEMENTS))

    return tuple(n if n >= 0 else size(axis) for axis, n in enumerate(value.type.shape))


def size_div(a: Size, b: Size) -> Size:
    """The quotient, rounded down."""
    a, b, builder = simplified(a), simplified(b), current()
    if b == 0:
        raise Unsupported("a size is divided by zero")
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, int) and not isinstance(a, int):
        whole, rest = a.split(b)
        if isinstance(rest, int):
            return whole + rest // b
    (low, high), (least, most) = builder.facts.range(a), builder.facts.range(b)
    is_natural = low >= 0 and least >= 0
    divide = arith.divsi if is_natural else arith.floordivsi
    within = ANY
    if least >= 0:
        ends = [end // max(divisor, 1) for end in (low, high) for divisor in (least, most)]
        within = min(ends), max(ends)
    quotient = builder.derived_size(
        ("//", a, b), lambda: divide(builder.value(a), builder.value(b)), within
    )
    if is_natural and least > 0 and len(terms_of(b)) == 1:
        builder.facts.learn_at_most(quotient * b, a)
    return quotient


def size_ceil_div(a: Size, b: Size) -> Size:
    """The quotient by a positive `b`, rounded up."""
    return size_div(a + b - 1, b)


def size_mod(a: Size, b: Size) -> Size:
    return a - b * size_div(a, b)


def size_min(a: Size, b: Size) -> Size:
    return a if at_most(a, b) else b if at_most(b, a) else _extreme(a, b, is_minimum=True)


def size_max(a: Size, b: Size) -> Size:
    return b if at_most(a, b) else a if at_most(b, a) else _extreme(a, b, is_minimum=False)


def _extreme(a: Size, b: Size, is_minimum: bool) -> Size:
    a, b, builder = simplified(a), simplified(b), current()
    choose = arith.minsi if is_minimum else arith.maxsi
    low, high = map(min if is_minimum else max, builder.facts.range(a), builder.facts.range(b))
    result = builder.derived_size(
        (choose, frozenset((a, b))), lambda: choose(builder.value(a), builder.value(b)), (low, high)
    )
    for operand, other in ((a, b), (b, a)):
        if is_minimum and isinstance(other, int) and other >= 2:
            builder.clamped_from[result] = operand
        builder.facts.learn_at_most(*((result, operand) if is_minimum else (operand, result)))
    return result


def size_if_less(a: Size, b: Size, then: Size, otherwise: Size) -> Size:
    """`then if a < b else otherwise`."""
    if at_most(b, a):
        return otherwise
    if at_most(a + 1, b):
        return then
    builder = current()

    def recipe() -> ir.Value:
        is_less = arith.cmpi(arith.CmpIPredicate.slt, builder.value(a), builder.value(b))
        return arith.select(is_less, builder.value(then), builder.value(otherwise))

    ends = [*builder.facts.range(then), *builder.facts.range(otherwise)]
    return builder.derived_size(("<", a, b, then, otherwise), recipe, (min(ends), max(ends)))


def from_end(position: Size, size: Size) -> Size:
    """A position in which -1 is the last, as one that counts from the start."""
    return size_if_less(position, 0, position + size, position)


def require_equal(a: Size, b: Size, message: str) -> None:
    """Check at run time what is not certain. What is certainly false is refused now."""
    if not same_size(a, b):
        _require(arith.CmpIPredicate.eq, a, b, message)
        current().facts.learn_equal(a, b)


def require_at_most(a: Size, b: Size, message: str) -> None:
    """Check at run time what is not certain. What is certainly false is refused now."""
    if not at_most(a, b):
        _require(arith.CmpIPredicate.sle, a, b, message)
        current().facts.learn_at_most(a, b)


def _require(predicate: arith.CmpIPredicate, a: Size, b: Size, message: str) -> None:
    if isinstance(simplified(a), int) and isinstance(simplified(b), int):
        raise Unsupported(message)
    builder = current()
    with builder.outside_body():
        cf.AssertOp(arith.cmpi(predicate, builder.value(a), builder.value(b)), message)


def axis_of(axis: int, rank: int) -> int:
    """An axis in which -1 is the last, as one that counts from the first."""
    if not -rank <= axis < rank:
        raise Unsupported(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank
