"""PyTorch's operators give eager mode's results. The cases of a test share one compilation."""

import torch
from layer_cases import INF, NAN, assert_cases_match, randn, spoiled
from torch._higher_order_ops import scan, while_loop
from torch.nn import functional as F

X, LARGER = randn(3, 6), randn(5, 6)
SPOILED = spoiled(randn(4, 5), NAN, INF, -INF, 0.0, -0.0)


def test_complex_values_inside_a_model():
    turns = torch.polar(torch.ones(6), randn(6))

    def model(pairs, x):
        z = torch.view_as_complex(pairs)
        w = torch.complex(x, x.flip(0))
        written = torch.zeros_like(z)
        written[:, 1:3] = w[:, :2]
        found = [
            z * turns,
            (2 - z) * 1j + x + (1 + 2j),
            z / w / 3,
            z @ w.mH,
            torch.einsum("ij,ik->jk", z, w),
            z.exp() + w.log() + z.sqrt() + z.sgn() + z**2 + w**1.5,
            torch.cat([z, x], 1).t()[1:].roll(1, 0).sum(0),
            torch.where(x > 0, z, 0) + F.pad(w[:, 1:], (1, 0), value=2),
            written,
        ]
        return *map(torch.view_as_real, found), z.abs() * z.angle(), z.real - z.conj().imag, z == w

    assert_cases_match({"all": (model, randn(3, 6, 2), X)}, {"all": (randn(5, 6, 2), LARGER)})


def test_integers_keep_their_sign_and_all_their_bits():
    pixels = torch.tensor([0, 1, 127, 128, 200, 255], dtype=torch.uint8)
    small = torch.arange(-4, 5, dtype=torch.int8).reshape(3, 3) * 20
    wide = torch.tensor([-(2**63), 2**63 - 1, 2**55 + 1, -(2**55) - 3, 0, -7])
    divisors = torch.tensor([3, -4, 7, -1, 5, 2])
    cases = {
        "unsigned": (lambda x: (x / 255, x * 0.5, x // 3, x + 100, x > 127, x.max(), -x), pixels),
        "to unsigned": (lambda x: (x.abs() * 70).to(torch.uint8), X),
        "wrapping": (lambda x: (x * 3, x @ x, x.sum(), x**2, x.abs()), small),
        "division": (lambda a, b: (a // b, a % b, a.fmod(b)), wide, divisors),
        "extremes": (
            lambda x: (x.abs(), x.sort()[0], x.cumsum(0), x >> 3, x.clamp(max=2**60)),
            wide,
        ),
        "in place": (lambda x, y: x.clone().clamp_(max=y), pixels, divisors.abs() * 100),
        "truth": (lambda x: (x + x.flip(0), x.sum(), x.cumsum(0), x.all(), ~x), pixels > 127),
    }
    assert_cases_match(cases)


def test_nan_infinities_and_16_bits():
    halves = torch.full((2, 40_000), 10.0).half()
    cases = {
        "kept": (lambda x: (x.relu(), x.clamp(-1, 1), x.maximum(x.flip(0)), x.amax(1)), SPOILED),
        "found": (lambda x: (x.isfinite(), x.nan_to_num(), x.argmax(1), x.nansum(0)), SPOILED),
        "float remainder": (lambda x: (x % 0.1, x // 0.1), torch.arange(-18.0, 19.0)),
        "long sums": (lambda x: (x.mean(), x.norm(dim=1), x.var(1)), halves),
        "large factor": (lambda x: (x * 1e5, x / 1e5, x * torch.tensor(1e5)), (X / 10).half()),
        "logarithms": (lambda x: x.logcumsumexp(0), torch.tensor([1.0, 120, 118, -5])),
        "special": (lambda x: (x.erfinv(), (x * 9).lgamma(), (x * 12).i0().log()), SPOILED),
    }
    assert_cases_match(cases)


def test_no_elements_no_axes_and_negative_positions():
    back = torch.tensor([-1, 0, -3])
    cases = {
        "empty": (lambda x: (x.sum(0), x.mean(0), x.T @ x, x.cumsum(0), x.sort(0)), randn(0, 3)),
        "joined": (lambda x, none: torch.cat([none, x], 1), X, randn(0)),
        "no axes": (lambda x: (x.sum(0), x.max(-1), x.cumsum(0), x.flip(0), x.topk(1)), randn()),
        "cut": (lambda x: (F.pad(x, [1, -1]), F.pad(x, [-2, -1]), x.roll(-9, 1), x[-9:9]), X),
        "from the end": (lambda x, i: (x[i], x[:, i], x.index_put((i,), x[:3], True)), X, back),
    }
    assert_cases_match(cases, {"cut": (LARGER,), "from the end": (LARGER, back)})


def test_branches_and_loops():
    def branch(x):
        return torch.cond(x.sum() > 0, lambda x: x.exp(), lambda x: -x, (x,))

    def doubling(x):
        start = torch.zeros((), dtype=torch.int64), x
        return while_loop(lambda n, x: x.abs().sum() < 300, lambda n, x: (n + 1, x * 2), start)

    def decay(x):
        return scan(lambda state, row: (state * 0.5 + row, state - row), torch.zeros(6), x)

    cases = {"cond": (branch, X.abs()), "while": (doubling, X), "scan": (decay, X)}
    assert_cases_match(cases, {"cond": (-LARGER.abs(),), "while": (LARGER,), "scan": (LARGER,)})


def test_sizes_that_depend_on_data():
    experts = randn(3, 6, 4)

    def mixture(x):
        weights, chosen = x[:, :3].softmax(1).topk(2)
        y = x.new_zeros(x.shape[0], 4)
        for number, expert in enumerate(experts):
            rows, rank = torch.where(chosen == number)
            y = y.index_add(0, rows, x[rows] @ expert * weights[rows, rank, None])
        return y

    functions = {
        "mask": lambda x: (x[x > 0] * 2, (x > 0).nonzero(), x[x[:, 0] > 0].sum(0)),
        "unique": lambda x: x.round().long().unique(return_inverse=True, return_counts=True),
        "item": lambda x: torch.arange((x > 0).sum().item()),
        "slice": lambda x: x.flatten()[(x > 1).sum().item() : (x > -1).sum().item()].sum(),
        "mixture": mixture,
    }
    cases = {name: (function, X) for name, function in functions.items()}
    assert_cases_match(cases, dict.fromkeys(cases, (-LARGER.abs(),)))


def test_distances_and_counts():
    cases = {
        "distances": (lambda x: (torch.cdist(x, x.flip(0) * 2, 3), F.pdist(x)), X),
        "bilinear": (F.bilinear, X, X.flip(0), randn(2, 6, 6), randn(2)),
        "determinant": (torch.linalg.det, randn(2, 3, 3)),
        "labels": (F.multilabel_margin_loss, X[:1, :4], torch.tensor([[3, 1, -1, 2]])),
        "integer steps": (lambda x: torch.linspace(x, -3, 7, dtype=torch.int32), torch.tensor(4.7)),
        "histogram": (lambda x: x.histogram(4, density=True), X),
        "segments": (
            lambda x, n: torch.segment_reduce(x, "max", lengths=n),
            X,
            torch.tensor([2, 0, 1]),
        ),
    }
    assert_cases_match(cases)
