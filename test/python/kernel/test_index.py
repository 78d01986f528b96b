"""Symbolic indices against Python's own integers."""

import itertools
import operator
import random

from flowir.kernel.index import Index, Var, delinearize, linearize, loop_index


def random_expression(rng, depth):
    """A function that works on ints and on indices alike."""
    if depth == 0:
        pick, factor, offset = rng.randrange(3), rng.choice([1, 2, 4, 6, -1]), rng.randint(-3, 8)
        return lambda values: values[pick] * factor + offset
    left, right = random_expression(rng, depth - 1), random_expression(rng, depth - 1)
    if rng.random() < 0.5:
        divide, divisor = (
            rng.choice([operator.floordiv, operator.mod]),
            rng.choice([2, 3, 4, 8, 12]),
        )
        return lambda values: divide(left(values), divisor)
    combine = rng.choice([operator.add, operator.add, operator.sub, operator.mul])
    return lambda values: combine(left(values), right(values))


def test_simplification_and_range_proofs_are_sound():
    rng = random.Random(0)
    for _ in range(300):
        extents = [rng.randint(1, 4) for _ in range(3)]
        variables = [Var(Index.of(extent)) for extent in extents]
        function = random_expression(rng, rng.randint(1, 3))
        index = function([Index.of(variable) for variable in variables])
        for point in itertools.product(*map(range, extents)):
            expected = function(point)
            values = {variable: Index.of(n) for variable, n in zip(variables, point, strict=True)}
            assert index.substitute(values) == expected
            assert expected >= 0 or not index.is_natural()
            assert 0 <= expected < 9 or not index.is_within(Index.of(9))


def test_reshapes_cancel_with_run_time_sizes():
    shape = (Index.of(Var()), Index.of(12), Index.of(Var()))
    indices = tuple(map(loop_index, shape))
    assert delinearize(linearize(indices, shape), shape) == indices
    flat = Index.of(Var())
    assert linearize(delinearize(flat, shape), shape) == flat


def test_a_packed_panel_is_contiguous():
    panel, lane = Var(Index.of(5)), Var(Index.of(16))
    column = Index.of(panel) * 16 + Index.of(lane)
    offset = column // 16 * 1600 + column % 16
    assert (offset.stride(lane), offset.stride(panel)) == (1, 1600)
    assert (column // 3).stride(lane) is None
