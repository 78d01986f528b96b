"""What `from_torch` makes of names and guards, and how it refuses."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import flowir


class Named(nn.Module):
    def forward(self, ids, mask, *, scale=1.0):
        return {"total": (ids * mask).sum(1) * scale, "parts": [ids - mask, None, mask]}


def test_names_of_arguments_results_and_dimensions(tmp_path):
    example = {"mask": torch.ones(2, 3), "ids": torch.ones(2, 3)}
    shapes = dict.fromkeys(example, {0: Dim("batch")}) | {"scale": None}
    source = flowir.from_torch(Named(), example, shapes, kwargs={"scale": 2.0})
    flowir.compile(source).save(tmp_path / "named.flowir")
    executable = flowir.load(tmp_path / "named.flowir")
    assert [(x.name, x.shape) for x in executable["main"].inputs] == [
        ("mask", ("batch", 3)),
        ("ids", ("batch", 3)),
    ]
    ids, mask = torch.arange(12.0).reshape(4, 3), torch.eye(4, 3)
    results = executable(ids=ids, mask=mask)
    np.testing.assert_array_equal(results.total, Named()(ids, mask, scale=2.0)["total"])
    np.testing.assert_array_equal(results.parts_0, ids - mask)
    np.testing.assert_array_equal(results.parts_2, mask)


class Guarded(nn.Module):
    def forward(self, a, b):
        rows, columns = a.shape
        is_usual = rows % 2 == 0 and rows > columns and b.shape[0] != rows + 1
        return a + b.sum() if is_usual else -a


@pytest.mark.parametrize("through_a_file", [False, True])
def test_every_guard_is_checked(through_a_file, tmp_path):
    example, shapes = (torch.ones(8, 3), torch.ones(4)), ([Dim.AUTO] * 2, [Dim.AUTO])
    if through_a_file:
        source = tmp_path / "guarded.pt2"
        torch.export.save(torch.export.export(Guarded(), example, dynamic_shapes=shapes), source)
    else:
        source = flowir.from_torch(Guarded(), example, shapes)
    executable = flowir.compile(source)
    np.testing.assert_array_equal(executable(torch.ones(6, 5), torch.ones(2)), np.full((6, 5), 3))
    for shape, length, guard in [((7, 3), 4, "% 2"), ((4, 6), 4, ">"), ((6, 3), 7, "!=")]:
        with pytest.raises(flowir.ExecutionError, match=rf"sizes with .*shape\[0\].*{guard}"):
            executable(torch.ones(shape), torch.ones(length))


@pytest.mark.parametrize("strict", [False, True])
def test_guards_on_arguments_without_names_of_their_own(strict):
    class Starred(nn.Module):
        def forward(self, *given):
            a, (b,) = given
            return a.sum() + b if a.shape[0] > b.shape[0] else b

    example, shapes = (torch.ones(5), [torch.ones(3)]), (([Dim.AUTO], [[Dim.AUTO]]),)
    program = torch.export.export(Starred(), example, dynamic_shapes=shapes, strict=strict)
    np.testing.assert_array_equal(flowir.interpret(program, torch.ones(4), torch.ones(2)), [5, 5])
    with pytest.raises(flowir.ExecutionError, match="given_0.shape"):
        flowir.interpret(program, torch.ones(3), torch.ones(4))


def test_a_derived_dimension_and_a_check_of_the_model():
    def model(pairs, x):
        count = x[0].long().item()
        torch._check(count >= 0)
        torch._check(count <= x.shape[0])
        return (pairs.reshape(-1, 2).sum(1) + x)[:count]

    n = Dim("n")
    source = flowir.from_torch(model, (torch.ones(6), torch.ones(3)), ([2 * n], [n]))
    executable, x = flowir.compile(source), torch.arange(2.0, 6.0)
    np.testing.assert_array_equal(executable(torch.ones(8), x), model(torch.ones(8), x))
    for pairs, other in [(torch.ones(9), x), (torch.ones(6), x), (torch.ones(8), x + 3)]:
        with pytest.raises(flowir.ExecutionError):
            executable(pairs, other)


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_all_refusals_come_at_once_with_their_layers():
    model = nn.Sequential()
    model.add_module("inverse", Call(torch.linalg.inv))
    model.add_module("block", nn.Sequential(nn.ReLU(), Call(torch.special.bessel_j0)))
    model.add_module("again", Call(torch.linalg.inv))
    model.add_module("narrow", Call(lambda x: x.to(torch.float8_e5m2).float()))
    with pytest.raises(flowir.CompileError) as refusal:
        flowir.from_torch(model, torch.eye(3))
    heading, inverse, bessel, narrow = str(refusal.value).splitlines()
    assert heading.endswith("3 ops are not supported:")
    assert "aten.linalg_inv in inverse, again: " in inverse and "no rule" in inverse
    assert "bessel_j0 in block.1: " in bessel
    assert "in narrow: FlowIR has no elements of type torch.float8_e5m2" in narrow


def test_a_branch_on_data_is_refused_with_its_line():
    def model(x):
        return x + 1 if x.sum() > 0 else x

    with pytest.raises(
        flowir.CompileError, match=r"test_torch_boundary.py:\d+.*torch.cond"
    ) as error:
        flowir.from_torch(model, torch.ones(2))
    assert len(str(error.value).splitlines()) < 4


def test_several_threads_at_once():
    models = [nn.Linear(3 + n, 2).requires_grad_(False) for n in range(4)]
    inputs = [torch.ones(1, model.in_features) for model in models]
    with ThreadPoolExecutor(4) as threads:
        sources = list(threads.map(flowir.from_torch, models, inputs))
    for source, model, x in zip(sources, models, inputs):
        np.testing.assert_allclose(flowir.interpret(source, x), model(x), atol=1e-6)


def test_a_guard_on_variadic_arguments():
    sizes = (({0: torch.export.Dim.AUTO},) * 2,)
    source = flowir.from_torch(lambda *xs: xs[0] + xs[1], (torch.ones(3), torch.ones(3)), sizes)
    assert flowir.interpret(source, torch.ones(4), torch.ones(4)).tolist() == [2] * 4
