"""Random numbers have their distributions, and a call's seed decides them."""

import numpy as np
import pytest
import torch
from cuda_programs import assemble
from scipy import stats
from torch.nn import functional as F

import flowir
from flowir.frontends import ops
from flowir.frontends.ops.random import philox
from flowir.ir import new_context

COUNT = 4000
CHANCES = [0.1, 0.0, 0.6, 0.3]


def draws(x):
    chances = torch.tensor(CHANCES)
    return {
        "uniform": torch.rand_like(x),
        "again": torch.rand_like(x),
        "normal": torch.normal(x + 3, 2.0),
        "exponential": torch.empty_like(x).exponential_(4),
        "integers": torch.randint(-2, 3, x.shape),
        "order": torch.randperm(50),
        "chosen": torch.multinomial(chances, COUNT, replacement=True),
        "distinct": torch.multinomial(chances, 3),
        "dropped": F.dropout(x + 1, 0.2),
    }


@pytest.fixture(scope="module")
def source():
    return flowir.from_torch(draws, (torch.zeros(COUNT),))


@pytest.fixture(scope="module")
def draw(source):
    executable = flowir.compile(source)
    return lambda **seed: executable(np.zeros(COUNT, np.float32), **seed)


def test_distributions(draw):
    y = draw(seed=1)
    fits = [
        stats.kstest(y.uniform, "uniform"),
        stats.kstest(y.normal, "norm", (3, 2)),
        stats.kstest(y.exponential, "expon", (0, 1 / 4)),
        stats.chisquare(np.bincount(y.integers + 2, minlength=5)),
        stats.chisquare(np.bincount(y.chosen)[[0, 2, 3]], np.array([0.1, 0.6, 0.3]) * COUNT),
        stats.binomtest(int((y.dropped == 0).sum()), COUNT, 0.2),
        stats.pearsonr(y.uniform, y.again),
    ]
    assert min(fit.pvalue for fit in fits) > 1e-3
    assert sorted(y.order) == list(range(50)) != list(y.order)
    assert sorted(y.distinct) == [0, 2, 3] and set(y.dropped) == {0, 1.25}


def test_only_the_seed_decides(draw, source):
    interpreted = flowir.interpret(source, np.zeros(COUNT, np.float32), seed=5)
    np.testing.assert_array_equal(draw(seed=5).uniform, interpreted.uniform)
    assert not np.array_equal(draw(seed=5).uniform, draw(seed=6).uniform)
    assert not np.array_equal(draw().uniform, draw().uniform)


def test_a_gpu_draws_the_same_numbers(draw, source):
    executable = flowir.compile(source, "cuda-sim")
    for actual, expected in zip(executable(np.zeros(COUNT, np.float32), seed=5), draw(seed=5)):
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
    assemble(executable, "sm_90")


def test_the_generator_is_philox():
    """The counter, the key and the answer are from Random123's known-answer tests."""
    words = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0]
    module = ops.new_module(new_context())
    with ops.function(module, "main", [ops.Input("words", ops.U32, [6])]) as main:
        given = [main.arguments[0].at(number) for number in range(6)]
        main.finish([ops.full([], x, ops.U32) for x in philox(given[:4], given[4:])], [None] * 4)
    answer = flowir.interpret(module, np.array(words, np.uint32))
    assert list(answer) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_a_generator_is_refused():
    generator = torch.Generator()
    with pytest.raises(flowir.CompileError, match="[Gg]enerator"):
        flowir.from_torch(lambda x: x + torch.rand(2, generator=generator), (torch.zeros(2),))
