"""Seeded layers and short chains of ordinary shapes, a builder for each kind."""

from collections.abc import Callable
from random import Random
from typing import Any

import torch
from torch import nn
from torch.nn import functional as f
from workloads import Apply, Workload

Shape = tuple[int, ...]
LAYERS: dict[str, Callable[[Random], Workload]] = {}


def layer(builder: Callable[[Random], Workload]) -> Callable[[Random], Workload]:
    return LAYERS.setdefault(builder.__name__, builder)


def build_layer(kind: str, seed: int) -> Workload:
    torch.manual_seed(seed)
    workload = LAYERS[kind](Random(f"{kind} {seed}"))
    workload.module.eval()
    return workload


def _chain(shape: Shape, *layers: nn.Module) -> Workload:
    return Workload(nn.Sequential(*layers), (torch.randn(shape),))


def _function(function: Callable[..., Any], *shapes: Shape) -> Workload:
    return Workload(Apply(function), tuple(map(torch.randn, shapes)))


def _image(r: Random) -> Shape:
    channels, size = r.choice(
        [(16, 112), (24, 96), (32, 64), (64, 56), (96, 40), (128, 28), (256, 14), (512, 8)]
    )
    return r.choice([1, 1, 2]), channels, size, size


def _tokens(r: Random) -> Shape:
    return r.choice([1, 1, 4]), r.choice([50, 128, 197, 384]), r.choice([192, 256, 384, 768])


def _matrix(r: Random) -> Shape:
    return r.choice([(8, 50000), (64, 4096), (500, 1000), (4096, 96), (30000, 16)])


def _inside(shape: Shape, middle: nn.Module, channels: int | None = None) -> Workload:
    """`middle` between two pointwise convolutions, so that each engine picks its own layout."""
    before, after = nn.Conv2d(shape[1], shape[1], 1), nn.Conv2d(channels or shape[1], 16, 1)
    return _chain(shape, before, nn.ReLU(), middle, nn.ReLU(), after)


@layer
def linear(r: Random) -> Workload:
    rows, depth = r.choice([1, 4, 16, 77, 256]), r.choice([128, 768, 3072, 8192])
    return _chain((rows, depth), nn.Linear(depth, r.choice([10, 96, 256, 1000])))


@layer
def matmul(r: Random) -> Workload:
    batch, (m, k, n) = r.choice([1, 8]), (r.choice([32, 64, 100, 256, 512]) for _ in range(3))
    return _function(torch.matmul, (batch, m, k), (batch, k, n))


@layer
def gated_mlp(r: Random) -> Workload:
    shape = (1, r.choice([1, 32, 128]), r.choice([256, 576]))
    sizes = [(shape[2], 1536), (shape[2], 1536), (1536, shape[2])]
    layers = [nn.Linear(*size, bias=False) for size in sizes]
    module = Apply(lambda gate, up, down, x: down(f.silu(gate(x)) * up(x)), *layers)
    return Workload(module, (torch.randn(shape),))


@layer
def attention(r: Random) -> Workload:
    shape = (1, r.choice([4, 12]), r.choice([49, 128, 400]), r.choice([32, 64]))
    return _function(f.scaled_dot_product_attention, shape, shape, shape)


@layer
def convolution(r: Random) -> Workload:
    shape, size, features = _image(r), r.choice([1, 3, 3, 5]), r.choice([16, 32, 64, 128])
    return _inside(
        shape, nn.Conv2d(shape[1], features, size, r.choice([1, 2]), size // 2), features
    )


@layer
def convolution_1d(r: Random) -> Workload:
    channels, size, dilation = r.choice([32, 80, 256]), r.choice([3, 7]), r.choice([1, 3])
    layers = [nn.Conv1d(n, 64, size, padding="same", dilation=dilation) for n in (channels, 64)]
    return _chain((1, channels, r.choice([200, 1500])), layers[0], nn.LeakyReLU(), layers[1])


@layer
def depthwise(r: Random) -> Workload:
    shape, size = _image(r), r.choice([3, 5, 7])
    sizes = (shape[1], shape[1], size, r.choice([1, 1, 2]), size // 2)
    return _inside(shape, nn.Conv2d(*sizes, groups=shape[1]))


@layer
def grouped(r: Random) -> Workload:
    shape = _image(r)
    groups = shape[1] // r.choice([4, 8])
    return _inside(shape, nn.Conv2d(shape[1], shape[1], 3, padding=1, groups=groups))


@layer
def transposed_convolution(r: Random) -> Workload:
    shape, (size, padding) = _image(r), r.choice([(2, 0), (4, 1), (3, 1)])
    return _inside(shape, nn.ConvTranspose2d(shape[1], 32, size, 2, padding), 32)


@layer
def resize(r: Random) -> Workload:
    resized = nn.Upsample(scale_factor=2, mode=r.choice(["nearest", "bilinear", "bicubic"]))
    return _inside(_image(r), resized) if r.random() < 0.7 else _chain(_image(r), resized)


@layer
def pool(r: Random) -> Workload:
    pools = [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), nn.AvgPool2d(3, 1, 1)]
    pooled = r.choice([*pools, nn.AdaptiveAvgPool2d(1)])
    return _inside(_image(r), pooled) if r.random() < 0.7 else _chain(_image(r), pooled)


@layer
def image_norm(r: Random) -> Workload:
    shape = _image(r)
    norm = r.choice([nn.GroupNorm(8, shape[1]), nn.InstanceNorm2d(shape[1], affine=True)])
    return _inside(shape, norm) if r.random() < 0.7 else _chain(shape, norm, nn.SiLU())


@layer
def shuffle(r: Random) -> Workload:
    shape = _image(r)
    if r.random() < 0.5:
        return _inside(shape, nn.PixelShuffle(2), shape[1] // 4)
    mixed = Apply(lambda x: x.view(shape[0], 2, -1, *shape[2:]).transpose(1, 2).reshape(shape))
    return _inside(shape, mixed)


@layer
def concatenation(r: Random) -> Workload:
    shape = _image(r)
    branches = [nn.Conv2d(shape[1], 32, size, padding=size // 2) for size in (1, 3)]
    joined = Apply(lambda a, b, x: torch.cat([a(x).relu(), b(x).relu(), x], 1), *branches)
    return _inside(shape, joined, shape[1] + 64)


@layer
def pad(r: Random) -> Workload:
    mode = r.choice(["constant", "reflect", "replicate"])
    return _function(lambda x: f.pad(x, [2, 2, 2, 2], mode), _image(r))


@layer
def transpose(r: Random) -> Workload:
    order = r.choice([(0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3), (0, 1, 3, 2)])
    return _function(lambda x: x.permute(order).contiguous(), _image(r))


@layer
def rotary(r: Random) -> Workload:
    def halves(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        return x * angles.cos() + torch.cat([-x[..., 32:], x[..., :32]], -1) * angles.sin()

    def pairs(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
        return x * angles.cos() + turned * angles.sin()

    length = r.choice([64, 256, 1000])
    return _function(r.choice([halves, pairs]), (1, 12, length, 64), (length, 64))


@layer
def elementwise(r: Random) -> Workload:
    functions = [f.gelu, f.silu, f.mish, f.softplus, f.elu, f.hardswish, torch.sin]
    return _function(r.choice([*functions, lambda x: x.abs() ** 1.7]), _tokens(r))


@layer
def row_norm(r: Random) -> Workload:
    shape = _tokens(r)
    rms = Apply(lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
    return _chain(shape, r.choice([nn.LayerNorm(shape[-1]), rms]))


@layer
def softmax(r: Random) -> Workload:
    return _chain(_matrix(r), r.choice([nn.Softmax, nn.LogSoftmax])(r.choice([0, 1, 1])))


@layer
def reduction(r: Random) -> Workload:
    reduce, axis = r.choice([torch.mean, torch.amax, torch.argmax, torch.var]), r.choice([0, 1])
    return _function(lambda x: reduce(x, axis), _matrix(r))


@layer
def scan(r: Random) -> Workload:
    axis = r.choice([0, 1])
    return _function(lambda x: x.cumsum(axis), _matrix(r))


@layer
def top_k(r: Random) -> Workload:
    shape = _matrix(r)
    count = min(shape[1], r.choice([2, 10, 100, shape[1]]))
    return _function(lambda x: x.topk(count).values, shape)


@layer
def gather(r: Random) -> Workload:
    shape, axis = _matrix(r), r.choice([0, 1])
    inputs = torch.randn(shape), torch.randint(shape[axis], (shape[axis],))
    return Workload(Apply(lambda x, at: x.index_select(axis, at)), inputs)


@layer
def scatter(r: Random) -> Workload:
    shape = _matrix(r)
    inputs = torch.randn(shape), torch.randperm(shape[0]), torch.randn(shape)
    return Workload(Apply(lambda x, at, rows: x.index_put((at,), rows)), inputs)


@layer
def recurrence(r: Random) -> Workload:
    width, kind = r.choice([64, 256]), r.choice([nn.LSTM, nn.GRU])
    module = Apply(lambda cell, x: cell(x)[0], kind(width, width, bidirectional=r.random() < 0.3))
    return Workload(module, (torch.randn(r.choice([20, 50]), r.choice([1, 8]), width),))
