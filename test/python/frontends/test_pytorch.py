"""PyTorch models give PyTorch's results, by `from_torch` and by `torch.compile`."""

import numpy as np
import pytest
import torch
from torch import nn

import flowir


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def assert_matches(source, function, *arguments):
    actual, expected = flowir.compile(source)(*arguments), function(*arguments)
    pairs = (
        zip(actual, expected, strict=True) if isinstance(actual, tuple) else [(actual, expected)]
    )
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=1e-6, strict=True)


class Buffers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(20, 20), nn.Linear(20, 20)
        self.second.weight = self.first.weight
        self.register_buffer("order", torch.randperm(20), persistent=False)
        self.register_buffer("keep", torch.rand(20) > 0.5)

    def forward(self, x):
        return torch.where(self.keep, self.second(self.first(x))[:, self.order], x)


def test_weights_and_buffers_are_copied():
    model, x = Buffers().eval(), torch.randn(3, 20)
    source, expected = flowir.from_torch(model, (x,)), model(x)
    model.first.weight.zero_()
    assert_matches(source, lambda _: expected, x)
    assert_matches(str(source), lambda _: expected, x)
    assert "order" not in model.state_dict()


def test_dynamic_shapes():
    model = nn.Sequential(nn.Linear(6, 5), nn.Softmax(-1))
    source = flowir.from_torch(model, (torch.randn(3, 6),), ({0: torch.export.Dim("batch")},))
    assert_matches(source, model, torch.randn(7, 6))


def reshapes(x):
    batch, length, _ = x.shape
    return tuple(
        x.reshape(first).exp().reshape(second)
        for first, second in [
            ((batch * length, 6), (batch, length, 2, 3)),
            ((batch * length, 2, 3), (-1, 3)),
            ((batch, length * 6), (-1,)),
        ]
    )


def test_reshapes_with_two_dynamic_dimensions():
    dims = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    source = flowir.from_torch(reshapes, (torch.randn(2, 5, 6),), (dims,))
    assert_matches(source, reshapes, torch.randn(3, 4, 6))


def test_one_example_given_twice_is_two_arguments():
    x = torch.randn(4)
    assert_matches(flowir.from_torch(lambda a, b: a - b, (x, x)), torch.sub, x, torch.randn(4))


def scans(x):
    return x.cumsum(1), x.cumprod(0), (x > 0).cumsum(1)


def orders(x):
    return *x.topk(3), *x.topk(2, dim=0, largest=False), *x.sort(stable=False)


def scatters(x):
    rows = torch.arange(3) % 2 * 3
    added = x.index_put((rows,), x[:3] * 2, accumulate=True)
    return added, x.index_put((rows[:2],), x[1:3])


@pytest.mark.parametrize("function", [scans, orders, scatters])
def test_scans_sorts_and_scatters(function):
    x = torch.randn(4, 9)
    x[2, 5] = torch.nan
    assert_matches(flowir.from_torch(function, (x,)), function, x)


def test_a_model_in_training_mode_is_refused():
    with pytest.raises(flowir.CompileError, match=r"changes 'running_mean'.*eval\(\)"):
        flowir.from_torch(nn.BatchNorm1d(3), (torch.randn(2, 3),))


def test_a_model_is_no_source():
    with pytest.raises(TypeError, match="from_torch"):
        flowir.compile(nn.ReLU())


@pytest.fixture
def compilations(monkeypatch):
    sources, compile = [], flowir.compile
    monkeypatch.setattr(flowir, "compile", lambda s, **o: sources.append(s) or compile(s, **o))
    return sources


def test_torch_compile_with_changing_batch_sizes(compilations):
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Flatten(0)).eval()
    compiled = torch.compile(model, backend="flowir")
    for batch in (2, 3, 5, 17):
        x = torch.randn(batch, 8)
        torch.testing.assert_close(compiled(x), model(x))
    assert len(compilations) == 2  # The first size, and then all others.
    model[0].weight.data.mul_(2)
    torch.testing.assert_close(compiled(x), model(x))


def test_torch_compile_with_frozen_weights(compilations):
    model, x = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)).eval(), torch.randn(2, 8)
    compiled = torch.compile(model, backend="flowir", options={"freeze": True, "threads": 1})
    torch.testing.assert_close(compiled(x), model(x))
    assert len(compilations[0].body.operations[0].arguments) == 1
    model[1].running_mean.add_(1)
    torch.testing.assert_close(compiled(x), model(x))


def test_torch_compile_with_changing_numbers():
    def scale(x, factor, shift):
        return x * factor + shift

    compiled, x = torch.compile(scale, backend="flowir"), torch.randn(4)
    for factor, shift in ((2.0, 1), (3.0, 2), (0.5, 7)):
        torch.testing.assert_close(compiled(x, factor, shift), scale(x, factor, shift))


def test_torch_compile_names_the_op_that_it_cannot_take():
    compiled = torch.compile(lambda x: torch.special.bessel_j0(x) + 1, backend="flowir")
    x = torch.randn(4)
    with pytest.warns(UserWarning, match="bessel_j0"):
        torch.testing.assert_close(compiled(x), torch.special.bessel_j0(x) + 1)


@pytest.mark.parametrize("affine", [True, False])
def test_group_norm_with_a_dynamic_batch(affine):
    torch.manual_seed(0)
    model = torch.nn.GroupNorm(3, 6, affine=affine)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    shapes = ({0: torch.export.Dim("batch")},)
    executable = flowir.compile(flowir.from_torch(model, (torch.randn(2, 6, 5, 7),), shapes))
    x = torch.randn(5, 6, 5, 7)
    np.testing.assert_allclose(executable(x), model(x).detach(), atol=1e-5)


def test_gelu_in_its_tanh_form():
    x, model = torch.linspace(-4, 4, 101), torch.nn.GELU("tanh")
    np.testing.assert_allclose(flowir.compile(flowir.from_torch(model, x))(x), model(x), atol=2e-6)


def test_a_builtin_function():
    shapes = ({0: torch.export.Dim("n")},)
    executable = flowir.compile(flowir.from_torch(torch.sinh, (torch.randn(3),), shapes))
    x = torch.randn(7)
    np.testing.assert_allclose(executable(x), x.sinh(), rtol=1e-5, atol=1e-6)


def test_a_size_that_would_take_another_path_is_refused():
    def model(x):
        return x + 1 if 4 <= x.shape[0] <= 8 else x - 1

    shapes = ({0: torch.export.Dim.AUTO},)
    executable = flowir.compile(flowir.from_torch(model, (torch.ones(5),), shapes))
    for size in (4, 8):
        np.testing.assert_array_equal(executable(torch.ones(size)), model(torch.ones(size)))
    for size, message in ((3, "at least 4"), (9, "at most 8")):
        with pytest.raises(flowir.ExecutionError, match=f"{message} in dimension 0 of argument 0"):
            executable(torch.ones(size))


def test_the_reciprocal_of_zero():
    x = torch.tensor([0.0, -0.0, 4.0])
    result = flowir.compile(flowir.from_torch(lambda x: 1 / x, x))(x)
    np.testing.assert_array_equal(result, [np.inf, -np.inf, 0.25])
