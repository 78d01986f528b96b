"""PyTorch's operators give eager mode's results. The cases of a test share one compilation."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import flowir
from flowir.frontends.torch_arrays import to_torch

DYNAMIC = torch.export.Dim.DYNAMIC


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def check(model, *examples, dynamic=None, more=(), **tolerances):
    """`model` gives a dict, whose keys name the cases."""
    shapes = dynamic and [dict.fromkeys(axes, DYNAMIC) for axes in dynamic]
    executable = flowir.compile(flowir.from_torch(model, examples, shapes))
    names = [value.name for value in executable["main"].outputs]
    for arguments in (examples, *more):
        expected = dict(zip(names, tree_leaves(model(*arguments)), strict=True))
        actual = dict(zip(names, map(to_torch, executable(*arguments))))
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)


def test_complex_values_inside_a_model():
    turns = torch.polar(torch.ones(4), torch.randn(4))

    def model(pairs, x):
        z = torch.view_as_complex(pairs)
        w = torch.complex(x, x.flip(0))
        written = torch.zeros_like(z)
        written[:, 1:3] = w[:, :2]
        found = {
            "rotary": z * turns,
            "numbers": (2 - z) * 1j + x + (1 + 2j),
            "quotient": z / w / 3,
            "product": z @ w.mH,
            "einsum": torch.einsum("ij,ik->jk", z, w),
            "functions": z.exp() + w.log() + z.sqrt() + z.sgn() + z**2 + w**1.5,
            "moved": torch.cat([z, x], 1).t()[1:].roll(1, 0).sum(0),
            "chosen": torch.where(x > 0, z, 0) + F.pad(w[:, 1:], (1, 0), value=2),
            "written": written,
        }
        real = {"polar": z.abs() * z.angle(), "parts": z.real - z.conj().imag, "same": z == w}
        return {name: torch.view_as_real(z) for name, z in found.items()} | real

    examples = [(torch.randn(rows, 4, 2), torch.randn(rows, 4)) for rows in (3, 5)]
    check(model, *examples[0], dynamic=[[0], [0]], more=examples[1:], rtol=1e-4, atol=1e-5)
