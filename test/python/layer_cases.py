"""Compile many small PyTorch cases as one program, and compare each with PyTorch."""

import numpy as np
import torch
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import flowir

NAN, INF = float("nan"), float("inf")


def randn(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(hash(shape) % 1000)
    return torch.randn(shape, generator=generator).to(dtype)


def spoiled(x, *values):
    """`x` with `values` at places that are spread over it."""
    x = x.clone()
    x.view(-1)[torch.linspace(0, x.numel() - 1, len(values) + 2).long()[1:-1]] = torch.tensor(
        values, dtype=x.dtype
    )
    return x


class _Cases(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.functions = [function for function, *_ in cases.values()]

    def forward(self, inputs):
        return [function(*given) for function, given in zip(self.functions, inputs)]


def assert_cases_match(cases, grown=None, tolerance=2e-5):
    """A case is a function and its arguments.

    `grown` has other arguments for some cases, and the sizes that differ in them are dynamic.
    """
    model, examples = _Cases(cases), [list(given) for _, *given in cases.values()]
    others = [list((grown or {}).get(name, given)) for name, given in zip(cases, examples)]
    dynamic = [
        [
            {a: Dim.DYNAMIC for a in range(x.dim()) if x.shape[a] != y.shape[a]}
            for x, y in zip(*pair)
        ]
        for pair in zip(examples, others)
    ]
    executable = flowir.compile(flowir.from_torch(model, (examples,), (dynamic,)), threads=1)
    failures = []
    for inputs in [examples, others] if grown else [examples]:
        results = iter(tree_leaves([tuple(_as_tuple(executable(*tree_leaves(inputs))))]))
        for name, expected in zip(cases, model(inputs)):
            for theirs in tree_leaves(expected):
                failures += _difference(name, next(results), theirs.detach(), tolerance)
    assert not failures, "\n".join(failures)


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def _difference(name, ours, theirs, tolerance):
    ours = np.asarray(ours)
    if theirs.is_floating_point():
        tolerance = max(tolerance, 2 * torch.finfo(theirs.dtype).eps)
    try:
        assert ours.dtype.name == str(theirs.dtype).removeprefix("torch."), ours.dtype
        if not theirs.is_floating_point():
            np.testing.assert_array_equal(ours, theirs.numpy(), strict=True)
        wide = ours.astype(np.float64), theirs.double().numpy()
        np.testing.assert_allclose(*wide, tolerance, tolerance, strict=True)
    except AssertionError as error:
        return [f"{name}: {error}"]
    return []
