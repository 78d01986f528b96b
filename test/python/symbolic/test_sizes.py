"""Symbolic sizes and layouts, against Python's integers."""

import itertools
import operator
import random

from flowir.memory.layout import Request, lay_out, most_live
from flowir.memory.ordering import Step, lowest_peak_order, peak
from flowir.symbolic import sizes
from flowir.symbolic.evaluation import evaluate, greatest, upper_bound

BOUND = 5
N, M = (sizes.input_size(argument, 0, BOUND) for argument in (0, 1))
SHAPES = list(itertools.product(range(BOUND + 1), repeat=2))
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.maximum, max),
    (sizes.minimum, min),
    (lambda a, b: sizes.quotient(a, sizes.maximum(b, 0)), lambda a, b: a // b if b > 0 else 0),
    (lambda a, b: sizes.remainder(a, sizes.maximum(b, 0)), lambda a, b: a % b if b > 0 else 0),
    (lambda a, b: sizes.round_up(a, 4) + b, lambda a, b: -(-a // 4) * 4 + b),
    (lambda a, b: sizes.if_negative(a - b, b, a * 2), lambda a, b: b if a < b else a * 2),
    (lambda a, b: sizes.if_negative(a - b - 1, b, a), lambda a, b: b if a <= b else a),
]


def expression(rng, leaves, depth):
    """A size, and a function that computes it from the values of the leaves."""
    if depth == 0:
        pick, number = rng.randrange(len(leaves) + 1), rng.randint(-3, 8)
        if pick == len(leaves):
            return sizes.as_size(number), lambda *_: number
        return leaves[pick], lambda *values: values[pick]
    symbolic, concrete = rng.choice(OPERATIONS)
    (a, f), (b, g) = (expression(rng, leaves, rng.randrange(depth)) for _ in range(2))
    return symbolic(a, b), lambda *values: concrete(f(*values), g(*values))


def values_at(expressions, shape):
    return evaluate(expressions, lambda atom: shape[atom.label[0]])


def test_normal_forms_keep_their_values_and_intervals():
    rng = random.Random(0)
    for _ in range(120):
        size, reference = expression(rng, [N, M], 4)
        expected = [reference(*shape) for shape in SHAPES]
        assert [values_at([size], shape)[0] for shape in SHAPES[::5]] == expected[::5]
        assert size.low <= min(expected)
        assert max(expected) <= greatest(size) <= size.high


def test_upper_bounds_cover_every_iteration():
    rng = random.Random(1)
    counter = sizes.between(0, M - 2, N + M)
    for _ in range(200):
        size, reference = expression(rng, [N, M, counter], 4)
        for n, m in SHAPES[::5]:
            [bound] = values_at([upper_bound(size)], (n, m))
            assert bound >= max(reference(n, m, i) for i in range(m - 2, n + m + 1))


def test_a_bound_is_tight_where_an_input_occurs_twice():
    n = sizes.input_size(0, 0, 512)
    tile = sizes.maximum(sizes.quotient(n, 4), 1)
    padded = tile * sizes.quotient(n + tile - 1, tile)
    real = max(t * -(-n // t) for n in range(513) for t in [max(n // 4, 1)])
    assert padded.high > 50 * real
    assert real <= greatest(padded) <= 1.1 * real


def test_symbolic_layouts_keep_live_buffers_apart_for_all_shapes():
    rng = random.Random(2)
    for _ in range(15):
        choices = [N, M * 3, N * M, N * N + 1, sizes.as_size(4), sizes.maximum(-N + 4, 0)]
        starts = [rng.randrange(8) for _ in range(10)]
        requests = [Request(s, s + rng.randint(1, 4), rng.choice(choices)) for s in starts]
        layout = lay_out(requests, "fast")
        for shape in SHAPES[::4]:
            offsets = values_at(layout.offsets, shape)
            counts = values_at([request.size for request in requests], shape)
            total, least = values_at([layout.size, most_live(requests)], shape)
            loads = []
            for step in range(12):
                live = [
                    n for n, request in enumerate(requests) if request.start <= step < request.end
                ]
                cells = [offsets[n] + byte for n in live for byte in range(counts[n])]
                assert len(cells) == len(set(cells))
                assert all(0 <= cell < total for cell in cells)
                loads.append(len(cells))
            assert least == max(loads)


def test_a_symbolic_chain_needs_two_buffers():
    n = sizes.input_size(0, 0)
    assert lay_out([Request(step, step + 2, n) for step in range(2000)], "fast").size is n * 2


def test_orders_respect_dependences_and_never_raise_the_peak():
    rng = random.Random(3)
    lowered = 0
    for _ in range(60):
        steps = []
        for index in range(14):
            operands = tuple(rng.sample(range(index), min(index, rng.randint(0, 2))))
            steps.append(Step(operands, operands, (index,), (operands[:1] if index % 3 else (),)))
        counts = [rng.choice((1, 8, 64)) for _ in steps]
        order = lowest_peak_order(steps, counts, {13})
        assert sorted(order) == list(range(14))
        assert all(order.index(a) < order.index(b) for b in order for a in steps[b].after)
        before, after = (peak(steps, counts, {13}, each) for each in (list(range(14)), order))
        assert after <= before
        lowered += after < before
    assert lowered > 30
