"""torch-mlir's modules, text and bytecode are sources, where it is installed."""

import io
import subprocess
import sys

import pytest
import torch

import flowir
from flowir.frontends.torch_mlir import import_torch_mlir


@pytest.fixture(scope="module")
def export():
    import_torch_mlir()
    from torch_mlir import fx

    torch.manual_seed(0)
    return fx.export_and_import


def assert_matches(source, model, x):
    actual = list(map(torch.from_numpy, flowir.compile(source)(x)))
    torch.testing.assert_close(actual, list(model(x)), rtol=1e-5, atol=1e-6, equal_nan=True)


class Cumulative(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).cumsum(1), x.cumprod(0)


@pytest.mark.parametrize("output_type", ["linalg-on-tensors", "raw"])
def test_a_module_with_its_text_and_its_newer_bytecode(export, output_type):
    model, x = Cumulative(4, 5), torch.randn(2, 4)
    module = export(model, x, output_type=output_type)
    text, bytecode = str(module), io.BytesIO()
    module.operation.write_bytecode(bytecode)
    for source in (module, text, bytecode.getvalue()):
        assert_matches(source, model, x)
    assert str(module) == text
    with pytest.raises(flowir.CompileError, match="export the program as text"):
        flowir.compile(bytecode.getvalue()[:-40])


class Orders(torch.nn.Module):
    def forward(self, x):
        added = x.index_put((torch.arange(3) % 2 * 3,), x[:3] * 2, accumulate=True)
        return *x.topk(3), *x.topk(2, dim=0, largest=False), *x.sort(), added


def test_ops_of_its_own_dialect(export):
    x = torch.randn(4, 9)
    x[2, 5] = torch.nan
    assert_matches(export(Orders(), x, output_type="linalg-on-tensors"), Orders(), x)


class Flat(torch.nn.Module):
    def forward(self, x):
        return x.reshape(-1, 6).exp(), x.neg()


def test_a_reshape_that_its_own_lowering_gets_wrong(export):
    shapes = (dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC),)
    module = export(Flat(), torch.randn(2, 5, 6), dynamic_shapes=shapes, output_type="raw")
    assert_matches(module, Flat(), torch.randn(3, 4, 6))


IN_EITHER_ORDER = """
import {first}, numpy as np, flowir
from flowir.frontends.torch_mlir import import_torch_mlir
import_torch_mlir()
from torch_mlir import ir
from torch_mlir.dialects.torch import register_dialect

context = ir.Context()
register_dialect(context)
module = ir.Module.parse('''
!long = !torch.vtensor<[5000],f32>
!half = !torch.vtensor<[3],f16>
func.func @main(%x: !long, %half: !half) -> (!long, !long, !half) {{
  %sine = torch.aten.sin %x : !long -> !long
  %tiny = torch.vtensor.literal(dense<6.0e-8> : tensor<3xf16>) : !half
  %product = torch.aten.mul.Tensor %half, %tiny : !half, !half -> !half
  return %x, %sine, %product : !long, !long, !half
}}''', context)
x, half = np.linspace(0, 1, 5000, dtype="f4"), np.array([0, 1, 3], "f2")
for found, expected in zip(flowir.compile(module)(x, half), (x, np.sin(x), half * 6e-8)):
    np.testing.assert_allclose(found, expected, rtol=1e-5)
"""


@pytest.mark.parametrize("first", ["torch_mlir.ir", "mlir.ir"])
def test_either_llvm_may_be_loaded_first(first):
    subprocess.run([sys.executable, "-c", IN_EITHER_ORDER.format(first=first)], check=True)
