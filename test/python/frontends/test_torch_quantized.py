"""PyTorch's exported quantization, and models of 16-bit floats."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from torch import nn

import flowir
from flowir.frontends.torch_arrays import to_torch

Q = torch.ops.quantized_decomposed
U8, I8 = (0, 255, torch.uint8), (-127, 127, torch.int8)


def test_quantize_and_dequantize_ops():
    torch.manual_seed(0)
    floats, scales = torch.randn(12, 32), 2.0 ** -torch.arange(5, 8).repeat(4)
    zeros, groups = torch.arange(12) - 6, 2.0 ** -torch.randint(3, 6, (12, 2))
    nibbles = torch.randint(-8, 8, (12, 32), dtype=torch.int8)

    def model(x):
        codes = Q.quantize_per_channel(floats, scales, zeros, 0, *I8)
        weights = Q.dequantize_per_channel(codes, scales, zeros, 0, *I8)
        fixed = Q.dequantize_per_tensor(Q.quantize_per_tensor(x, 0.125, 77, *U8), 0.125, 77, *U8)
        found = Q.choose_qparams.tensor(x, 0, 255, 1e-7, torch.uint8)
        dynamic = Q.quantize_per_tensor.tensor(x, *found, *U8)
        by_row = Q.choose_qparams_per_token_asymmetric(x, torch.int8)
        rows = Q.quantize_per_token(x, *by_row, *I8)
        narrow = Q.dequantize_per_channel_group(nibbles, groups, None, *I8, 16, torch.float32)
        return (
            Q.quantize_per_tensor(F.linear(fixed, weights).relu(), 0.25, -3, *I8),
            F.linear(Q.dequantize_per_tensor.tensor(dynamic, *found, *U8), weights),
            F.linear(Q.dequantize_per_token(rows, *by_row, *I8, torch.float32), narrow),
            *Q.choose_qparams_symmetric.tensor(x, -127, 127, 1e-7, torch.int8),
            torch._weight_int8pack_mm(x, nibbles, scales),
        )

    x = torch.randn(5, 32)
    results = flowir.compile(flowir.from_torch(model, (x,)))(x.numpy())
    for actual, expected in zip(results, model(x), strict=True):
        torch.testing.assert_close(to_torch(actual).reshape(expected.shape), expected)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(256), nn.Linear(256, 768)
        self.out = nn.Linear(256, 256)

    def forward(self, x):
        q, k, v = self.mix(self.norm(x)).view(1, -1, 3, 4, 64).permute(2, 0, 3, 1, 4)
        attended = (q @ k.mT / 8).softmax(-1) @ v
        return x + F.gelu(self.out(attended.transpose(1, 2).flatten(2)))


def test_16_bit_models_fuse_as_f32_does_and_keep_their_width(tmp_path):
    torch.manual_seed(0)
    block, x, dispatches = Block().eval(), torch.randn(1, 12, 256), set()
    expected, weights = block(x).detach(), sum(p.numel() for p in block.parameters())
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        executable = flowir.compile(flowir.from_torch(block.to(dtype), (x.to(dtype),)))
        actual = to_torch(executable(x.to(dtype))).float()
        assert (actual - expected).norm() < 4 * torch.finfo(dtype).eps * expected.norm()
        dispatches.add(executable.report()["functions"]["main"]["dispatches"])
        executable.save(path := tmp_path / "block.flowir")
        assert path.stat().st_size == pytest.approx(weights * dtype.itemsize, rel=0.2)
    assert len(dispatches) == 1
