"""Substitute into symbolic sizes, evaluate them, and bound them from above."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping

from flowir.support.graphs import post_order
from flowir.symbolic.sizes import (
    Atom,
    Kind,
    Limit,
    Size,
    as_size,
    between,
    data,
    if_negative,
    maximum,
    minimum,
    quotient,
    remainder,
    total,
    unsigned,
)

_Range = tuple[Size | None, Size | None]
_BISECTIONS = 48


def postorder(sizes: Iterable[Size], seen: set[Atom] | None = None) -> list[Atom]:
    """Each atom under `sizes` that `seen` lacks, operands first. Extends `seen`."""

    def atoms(sizes: Iterable[Size]) -> list[Atom]:
        return [atom for size in sizes for atom in size.atoms()][::-1]

    return post_order(atoms(sizes), lambda atom: atoms(atom.operands), seen)


def substitute(sizes: Iterable[Size], leaf: Callable[[Atom, list[Size]], Size]) -> list[Size]:
    """Rebuild sizes with `leaf(atom, new operands)` for each input and each unknown number."""
    sizes = list(sizes)
    done: dict[Atom, Size] = {}
    for atom in postorder(sizes):
        operands = [operand.replace_atoms(done.__getitem__) for operand in atom.operands]
        done[atom] = (
            _BUILDERS[atom.kind](*operands) if atom.kind in _BUILDERS else leaf(atom, operands)
        )
    return [size.replace_atoms(done.__getitem__) for size in sizes]


_BUILDERS: dict[Kind, Callable[..., Size]] = {
    Kind.PRODUCT: Size.__mul__,
    Kind.QUOTIENT: quotient,
    Kind.REMAINDER: remainder,
    Kind.MAX: maximum,
    Kind.MIN: minimum,
    Kind.IF_NEGATIVE: if_negative,
    Kind.UNSIGNED: unsigned,
}


def inputs_of(sizes: Iterable[Size]) -> list[Atom]:
    """The inputs that `sizes` depend on, by argument and dimension."""
    atoms = (atom for atom in postorder(sizes) if atom.kind is Kind.INPUT)
    return sorted(atoms, key=lambda atom: atom.label)


def instantiate(
    sizes: Iterable[Size], inputs: Callable[[int, int], Size], serials: Iterator[int]
) -> list[Size]:
    """A callee's sizes at one call: in the caller's terms, with unknowns of that call's own."""

    def leaf(atom: Atom, operands: list[Size]) -> Size:
        if atom.kind is Kind.INPUT:
            return inputs(*atom.label)
        if atom.kind is Kind.BETWEEN:
            return between(next(serials), *operands)
        return data(next(serials), atom.low, atom.high)

    return substitute(sizes, leaf)


def evaluate(sizes: Iterable[Size], inputs: Callable[[Atom], int]) -> list[int | None]:
    """The values of exact sizes for given inputs; None where they are undefined."""
    return [size.constant for size in substitute(sizes, lambda atom, _: as_size(inputs(atom)))]


def greatest(size: Size) -> Limit:
    """A number that an exact size never exceeds while its inputs keep to their bounds.

    Intervals overestimate where an input occurs twice, as in `t * ceil(n / t)` with `t` made from
    `n`. So the inputs' ranges are halved, where the estimate is highest, until it is a real value.
    """
    inputs = inputs_of([size])
    if not inputs or any(math.isinf(atom.low) or math.isinf(atom.high) for atom in inputs):
        return size.high

    def estimate(box: tuple[tuple[int, int], ...]) -> Limit:
        ranges = {atom: data(n, *box[n]) for n, atom in enumerate(inputs)}
        return substitute([size], lambda atom, _: ranges[atom])[0].high

    whole = tuple((int(atom.low), int(atom.high)) for atom in inputs)
    reached = estimate(tuple((high, high) for _, high in whole))
    boxes = [(-size.high, whole)]
    for _ in range(_BISECTIONS):
        negated, box = boxes[0]
        n, (low, high) = max(enumerate(box), key=lambda item: item[1][1] - item[1][0])
        if -negated <= reached or low == high:
            break
        heapq.heappop(boxes)
        for half in ((low, (low + high) // 2), ((low + high) // 2 + 1, high)):
            part = (*box[:n], half, *box[n + 1 :])
            heapq.heappush(boxes, (max(negated, -estimate(part)), part))
    return -boxes[0][0]


def upper_bound(size: Size) -> Size | None:
    """An exact size that `size` never exceeds, if there is one."""
    if size.exact:
        return size
    ranges: dict[Atom, _Range] = {}
    for atom in postorder([size]):
        itself = as_size(atom)
        if itself.exact:
            ranges[atom] = (itself, itself)
        else:
            operands = [_polynomial_range(operand, ranges) for operand in atom.operands]
            ranges[atom] = _or_interval(_atom_range(atom, operands), itself)
    return _polynomial_range(size, ranges)[1]


def _atom_range(atom: Atom, operands: list[_Range]) -> _Range:
    lows, highs = [low for low, _ in operands], [high for _, high in operands]
    match atom.kind:
        case Kind.BETWEEN:
            return lows[0], highs[1]
        case Kind.MAX:
            return _of_any(maximum, lows), _of_all(maximum, highs)
        case Kind.MIN:
            return _of_all(minimum, lows), _of_any(minimum, highs)
        case Kind.IF_NEGATIVE:
            return _of_all(minimum, lows[1:]), _of_all(maximum, highs[1:])
        case Kind.QUOTIENT if atom.operands[1].exact:
            return _of_all(quotient, [lows[0], lows[1]]), _of_all(quotient, [highs[0], highs[1]])
        case Kind.QUOTIENT:
            return None, _of_all(maximum, [highs[0], as_size(0)])
        case Kind.REMAINDER:
            return None, _of_all(maximum, [highs[1], as_size(0)])
        case Kind.PRODUCT if all(operand.low >= 0 for operand in atom.operands):
            return None, _of_all(Size.__mul__, highs)
    return None, None


def _polynomial_range(size: Size, ranges: Mapping[Atom, _Range]) -> _Range:
    lows, highs = [], []
    for atoms, factor in size.terms.items():
        low, high = _monomial_range(atoms, ranges)
        if factor < 0:
            low, high = high, low
        lows.append(low and low * factor)
        highs.append(high and high * factor)
    ends = (_of_all(lambda *terms: total(terms), end) for end in (lows, highs))
    return _or_interval((next(ends), next(ends)), size)


def _monomial_range(atoms: tuple[Atom, ...], ranges: Mapping[Atom, _Range]) -> _Range:
    def product(*factors: Size) -> Size:
        return math.prod(factors, start=as_size(1))

    lows, highs = ([ranges[atom][end] for atom in atoms] for end in (0, 1))
    varying = [
        atom
        for atom, low, high in zip(atoms, lows, highs, strict=True)
        if low is not high or low is None
    ]
    signed = [atom for atom in atoms if atom.low < 0]
    if not varying or (len(varying) == 1 and signed in ([], varying)):
        return _of_all(product, lows), _of_all(product, highs)
    if signed:
        return None, None
    return product(*(maximum(low or 0, 0) for low in lows)), _of_all(product, highs)


def _or_interval(ends: _Range, size: Size) -> _Range:
    low, high = (None if math.isinf(end) else as_size(int(end)) for end in (size.low, size.high))
    return ends[0] or low, ends[1] or high


def _of_all(function: Callable[..., Size], sizes: list[Size | None]) -> Size | None:
    return None if None in sizes else function(*sizes)


def _of_any(function: Callable[..., Size], sizes: list[Size | None]) -> Size | None:
    known = [size for size in sizes if size is not None]
    return function(*known) if known else None
