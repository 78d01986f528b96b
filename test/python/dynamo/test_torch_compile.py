"""`torch.compile` means what eager mode means."""

import copy
import warnings

import pytest
import torch
from torch import nn

import flowir
from flowir.ir import Pass, walk
from flowir.ir.layers import layer_of


@pytest.fixture(autouse=True)
def compilations(monkeypatch):
    """What FlowIR compiles. An op that is left to PyTorch is an error, unless a test expects it."""
    torch.manual_seed(0)
    torch.compiler.reset()
    sources, compile = [], flowir.compile
    monkeypatch.setattr(flowir, "compile", lambda s, **o: sources.append(s) or compile(s, **o))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "FlowIR leaves")
        yield sources


def compiled(function, **options):
    return torch.compile(function, backend="flowir", **options)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, check_stride=True, rtol=1e-4, atol=1e-5)


def test_aliases_and_strides_survive_a_graph_break(compilations):
    def function(x, image):
        y = x.t() + 1
        row, column, doubled = y[0], x[:, 1], image * 2
        torch._dynamo.graph_break()
        torch._dynamo.disable(lambda: (row.zero_(), column.fill_(7)))()
        return y * 2, y, row, doubled, x.clone(), x.clone()

    inputs = torch.randn(3, 5), torch.randn(2, 3, 4, 1).to(memory_format=torch.channels_last)
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    results = compiled(function)(*ours)
    assert_same((results, ours), (function(*theirs), theirs))
    assert results[1].data_ptr() == results[2].data_ptr() and len(compilations) == 2
    assert len({tensor.data_ptr() for tensor in (ours[0], *results[-2:])}) == 3


@pytest.mark.parametrize("dynamic", [False, True])
def test_changes_to_inputs_that_overlap_or_have_gaps(dynamic):
    def function(a, b, gaps):
        a.mul_(2)
        gaps[1:] = gaps[:-1] + 1
        return a + b, gaps[1], gaps.as_strided((2,), (1,))

    def run(function):
        base, other = torch.arange(9.0), torch.arange(24.0).reshape(4, 6)
        return function(base[1:5], base[3:7], other[1:, ::2]), base, other

    assert_same(run(compiled(function, dynamic=dynamic)), run(function))


def test_training_gives_eager_gradients_and_statistics(compilations):
    layers = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(), nn.LayerNorm(8)
    theirs = nn.Sequential(*layers)
    ours = copy.deepcopy(theirs)
    function = compiled(ours, dynamic=True)

    def step(function, model, batch):
        torch.manual_seed(batch)
        x = torch.randn(batch, 6, requires_grad=True)
        y = function(x).mul_(torch.arange(8.0))
        forward = len(compilations)
        y.square().mean().backward()
        gradients = [each.grad for each in (x, *model.parameters())]
        return (y, gradients, list(model.buffers())), len(compilations) - forward

    for batch, compiles_backward in ((4, 1), (7, 0)):
        actual, count = step(function, ours, batch)
        assert_same(actual, step(theirs, theirs, batch)[0])
        assert count == compiles_backward


@torch.library.custom_op("flowir_tests::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halve.register_fake(torch.empty_like)


def test_an_op_that_flowir_lacks_runs_in_pytorch_with_one_warning(compilations):
    def function(x):
        y = torch.linalg.qr((x + 1).flatten(0, 1)).R
        return halve(torch.linalg.qr(y * 2).R) + x.shape[0]

    with pytest.warns(UserWarning, match="FlowIR leaves") as caught:
        for size in (2, 4, 5):
            x = torch.randn(size, size + 1, 3)
            assert_same(compiled(function)(x), function(x))
    messages = sorted(str(each.message) for each in caught if "FlowIR" in str(each.message))
    assert len(messages) == 2 and "linalg_qr" in messages[0] and "halve" in messages[1]
    assert len(compilations) == 6


def test_complex_values_at_the_edge_stay_with_pytorch():
    def function(z, x):
        return z * x.exp(), z.abs() + x

    z, x = torch.randn(4, dtype=torch.complex64), torch.randn(4)
    with pytest.warns(UserWarning, match="complex64"):
        assert_same(compiled(function)(z, x), function(z, x))


def test_sizes_and_branches_that_depend_on_data():
    def function(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return y[x > 0] * 2, x.argmax().item()

    for x in (torch.tensor([1.0, -2, 3]), torch.tensor([-1.0, -2, -3])):
        assert_same(compiled(function, fullgraph=True)(x), function(x))


class Layers(Pass):
    seen = set()

    def run(self, op):
        self.seen.update(layer_of(each.location) for each in walk(op))


def test_options_layer_names_and_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model = nn.ModuleDict({"encoder": nn.Sequential(nn.Tanh())})
    x = torch.randn(5)

    def function(x):
        y = model["encoder"](x)
        torch._dynamo.graph_break()
        return y + 1

    def entries(**options):
        torch.compiler.reset()
        assert_same(compiled(function, options=options)(x), x.tanh() + 1)
        return {path.stat().st_ino for path in tmp_path.glob("flowir/*.flowir")}

    assert not entries(cache=False, passes={"source": [Layers()]}, dump=tmp_path / "ir")
    assert "encoder.0" in Layers.seen and len(list((tmp_path / "ir").iterdir())) == 2
    assert len(stored := entries()) == 2 and entries() == stored


def test_generate_with_a_static_cache(compilations):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 50}
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=1
    )
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.tensor([[3, 9, 4]])
    settings = {"max_new_tokens": 5, "do_sample": False, "cache_implementation": "static"}
    settings |= {"output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt, **settings)
    model.forward = compiled(model.forward, dynamic=False, options={"freeze": True})
    torch.testing.assert_close(model.generate(prompt, **settings).logits, expected.logits)
    assert 2 <= len(compilations) <= 4
