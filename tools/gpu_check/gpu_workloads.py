"""What the hardware check runs. Both its steps read this, and only one surely has PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

SAMPLES = 16384
"""How many elements of a result the bundle holds."""
SEED = 2**63 + 5


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]
    """Takes `torch`, and then the inputs."""
    shapes: list[tuple[int, ...]]
    dtype: str = "float32"
    tolerance: float = 1e-4
    """As a share of the largest expected value."""
    is_memory_bound: bool = False
    tf32: bool = False
    precision: str = "f32"
    """With any other, the last input is compiled in as a weight."""

    @property
    def argument_count(self) -> int:
        return len(self.shapes) - (self.precision != "f32")

    def inputs(self) -> list[np.ndarray]:
        """Values that every float type holds exactly, as float32."""
        return [noise(shape, seed) for seed, shape in enumerate(self.shapes)]


def _hashes(count: int, seed: int) -> np.ndarray:
    # NumPy's own generators may change from one release to the next.
    state = np.arange(count, dtype=np.uint32) + np.uint32(seed * 0x3C6EF372 % 2**32)
    for multiplier in (0x7FEB352D, 0x846CA68B):
        state ^= state >> np.uint32(16)
        state *= np.uint32(multiplier)
    return state ^ (state >> np.uint32(16))


def noise(shape: tuple[int, ...], seed: int) -> np.ndarray:
    steps = (_hashes(math.prod(shape), seed) >> np.uint32(24)).astype(np.float32)
    return ((steps - 128) / 128).reshape(shape)


def sample(result: np.ndarray) -> np.ndarray:
    flat = result.reshape(-1)
    return flat if flat.size <= SAMPLES else flat[_hashes(SAMPLES, 99) % np.uint32(flat.size)]


def _transformer_layer(torch: Any, x: Any, mix: Any, up: Any, down: Any) -> Any:
    functional, (batch, length, width) = torch.nn.functional, x.shape
    heads = (functional.layer_norm(x, [width]) @ mix / width**0.5).view(batch, length, 3, -1, 32)
    mixed = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4).unbind())
    x = x + mixed.transpose(1, 2).reshape(x.shape)
    return x + functional.gelu(functional.layer_norm(x, [width]) @ up / width**0.5) @ down / width


def _scatter_add(torch: Any, table: Any, rows: Any, places: Any) -> Any:
    """The noise has 256 values, so indices repeat."""
    return table.index_add(0, (places * 128 + 128).long(), rows)


def _unsigned(torch: Any, x: Any, y: Any) -> Any:
    a, b = ((each * 128 + 128).to(torch.uint8) for each in (x, y))
    return torch.maximum(a // 3, b >> 1) + a * b


def workloads(small: bool) -> dict[str, Workload]:
    """`small` shrinks them all until the simulator can run them."""
    rows, side, length, batch = (24, 72, 40, 1) if small else (32768, 4096, 1024, 8)
    wide, width = [(rows, 1024)], 64 if small else 512
    square, heads = [(side, side)] * 2, [(batch, 2 * batch, length, 64)] * 3
    image = [(batch, 16, 8, 8), (16, 16, 3, 3)] if small else [(32, 64, 56, 56), (64, 64, 3, 3)]
    layer = [(batch, length, width), (width, 3 * width), (width, 4 * width), (4 * width, width)]

    def streaming(function: Callable[..., Any], count: int = 1) -> Workload:
        return Workload(function, wide * count, is_memory_bound=True)

    def product(torch: Any, a: Any, b: Any) -> Any:
        return a @ b

    def attention(torch: Any, *operands: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(*operands)

    def narrow(count: int, precision: str, tolerance: float) -> Workload:
        shapes = [(count, 4 * width), (4 * width, 4 * width)]
        return Workload(
            lambda torch, x, w: x @ w.T, shapes, "float32", tolerance, precision=precision
        )

    return {
        "copy": streaming(lambda torch, x: x.clone()),
        "elementwise": streaming(lambda torch, x, y: torch.relu(x * y + 1), 2),
        "transpose": streaming(lambda torch, x: x.t().contiguous()),
        "sum": streaming(lambda torch, x: x.sum(-1)),
        "argmax": streaming(lambda torch, x: x.argmax(-1)),
        "softmax": streaming(lambda torch, x: x.softmax(-1)),
        "layer_norm": streaming(lambda torch, x: torch.nn.functional.layer_norm(x, [1024])),
        "unsigned": Workload(_unsigned, wide * 2),
        "scan": streaming(lambda torch, x: x.cumsum(-1)),
        "scatter_add": Workload(_scatter_add, [(256, 32), (16 * rows, 32), (16 * rows,)]),
        "matmul_f32": Workload(product, square),
        "matmul_tf32": Workload(product, square, tf32=True),
        "matmul_f16": Workload(product, square, "float16", 2e-3),
        "matmul_bf16": Workload(product, square, "bfloat16", 1e-2),
        "weights_bf16": narrow(1, "bf16", 1e-4),
        "weights_int8": narrow(length // 4, "int8", 2e-2),
        "weights_int4": narrow(1, "int4", 0.15),
        "convolution": Workload(lambda torch, x, w: torch.conv2d(x, w, padding=1), image),
        "attention_f32": Workload(attention, heads),
        "attention_f16": Workload(attention, heads, "float16", 1e-2),
        "transformer": Workload(_transformer_layer, layer),
    }
