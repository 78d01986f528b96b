"""The polynomial algebra, in each of its kinds, against Python's integers."""

import itertools
import math
import operator
import random

import pytest

from flowir.kernel.index import Index, Quotient, Var
from flowir.symbolic import sizes
from flowir.symbolic.inequalities import Row, is_infeasible
from flowir.symbolic.polynomial import exact_quotient, product, split_constant, symbol, terms_of

KINDS = {
    "symbols": [symbol(number) for number in range(3)],
    "sizes": [sizes.input_size(argument, -1) for argument in range(3)],
    "indices": [Index.of(Var(signed=True)) for _ in range(3)],
}
OPERATIONS = [operator.add, operator.sub, operator.mul, lambda a, b: -a + b]
each_kind = pytest.mark.parametrize("leaves", KINDS.values(), ids=KINDS)


def formula(rng, depth, operations=OPERATIONS):
    """A random function of three numbers of any kind."""
    if depth == 0:
        pick, number = rng.randrange(4), rng.randint(-4, 4)
        return lambda values: [*values, number][pick]
    operation = rng.choice(operations)
    left, right = (formula(rng, rng.randrange(depth), operations) for _ in range(2))
    return lambda values: operation(left(values), right(values))


def value_of(polynomial, leaves, point):
    values = {leaf.atom: number for leaf, number in zip(leaves, point, strict=True)}

    def of_atom(atom):
        if isinstance(atom, Quotient):
            return value_of(atom.dividend, leaves, point) // value_of(atom.divisor, leaves, point)
        return values[atom]

    return sum(factor * math.prod(map(of_atom, atoms)) for atoms, factor in terms_of(polynomial))


def random_point(rng):
    return [rng.randint(-(2**70), 2**70) for _ in range(3)]


@each_kind
def test_arithmetic_agrees_with_integers(leaves):
    rng = random.Random(0)
    for _ in range(200):
        function, point = formula(rng, 4), random_point(rng)
        assert value_of(function(leaves), leaves, point) == function(point)
        varying, constant = split_constant(function(leaves))
        assert constant == function([0, 0, 0])
        assert value_of(varying, leaves, point) == function(point) - constant


@each_kind
def test_equal_functions_have_one_form(leaves):
    rng = random.Random(1)
    for _ in range(100):
        a, b, c = (formula(rng, 2)(leaves) for _ in range(3))
        left, right = (a + b) * c, c * b + a * c
        assert left == right
        assert hash(left) == hash(right)
        assert terms_of(left) == terms_of(right)
        assert left != right + leaves[0]
        assert {7: "found"}[left + 7 - right] == "found"


@each_kind
def test_replacing_atoms_composes_functions(leaves):
    rng = random.Random(2)
    for _ in range(100):
        outer, inner, point = formula(rng, 2), [formula(rng, 1) for _ in leaves], random_point(rng)
        values = {leaf.atom: function(leaves) for leaf, function in zip(leaves, inner, strict=True)}
        polynomial = outer(leaves) + leaves[0] * 100
        numbers = [function(point) for function in inner]
        expected = outer(numbers) + numbers[0] * 100
        assert value_of(polynomial.replace_atoms(values.get), leaves, point) == expected


@each_kind
def test_a_quotient_is_exact_or_refused(leaves):
    rng = random.Random(3)
    for _ in range(200):
        quotient = formula(rng, 3)(leaves)
        divisor = product(rng.choices(leaves, k=rng.randrange(3))) * rng.choice((-3, 2, 6))
        assert exact_quotient(quotient * divisor, divisor) == quotient
        assert exact_quotient(quotient * divisor + 1, divisor) is None
        assert exact_quotient(quotient, divisor * 0) is None
    x, y, _ = leaves
    assert exact_quotient(x * y, x * x) is None
    assert exact_quotient(x * y + x, y + 1) is None


def test_static_sizes_are_plain_integers():
    n = symbol(1)
    results = [n + 3 - n, 0 * n, product([2, 3]), exact_quotient(n * 8, n * 2)]
    assert results == [3, 0, 6, 4]
    assert {type(result) for result in results} == {int}


def test_indices_divide_as_integers_do():
    rng = random.Random(4)
    extents = (2, 3, 4)
    leaves = [Index.of(Var(Index.of(extent))) for extent in extents]
    operations = [
        operator.add,
        operator.sub,
        lambda a, b: (a * 4 + b) // 8,
        lambda a, b: (a * 6 - b) % 4,
        lambda a, b: (a * 3 + b + 7) // 3,
    ]
    for _ in range(150):
        function = formula(rng, 3, operations)
        index = function(leaves)
        for point in itertools.product(*map(range, extents)):
            assert value_of(index, leaves, point) == function(point)


def test_inequalities_are_refuted_only_if_no_integers_satisfy_them():
    rng = random.Random(5)
    leaves = [Row({(number,): 1}) for number in range(3)]
    box = [row for leaf in leaves for row in (leaf, 3 - leaf)]
    refuted = 0
    for _ in range(150):
        rows = [
            Row.total(leaf * rng.randint(-4, 4) for leaf in leaves) + rng.randint(-6, 6)
            for _ in range(3)
        ]
        if is_infeasible([*box, *rows]):
            refuted += 1
            for point in itertools.product(range(4), repeat=3):
                assert min(value_of(row, leaves, point) for row in rows) < 0
    assert refuted > 30
