"""Named `linalg` ops, pack, unpack and softmax against NumPy."""

from collections.abc import Sequence

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from tensor_text import check

from flowir.support.dtypes import numpy_dtype

TYPES = ["f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64"]


def data(shape: Sequence[int], element: str = "f32") -> np.ndarray:
    """Small whole numbers, so that sums are exact in every type."""
    return np.random.default_rng(list(shape)).integers(-2, 3, shape).astype(numpy_dtype(element))


def named(op: str, inputs: list[np.ndarray], change: np.ndarray, element: str = "f32") -> None:
    """Check that `op` adds `change` to its init."""
    arrays = {f"x{number}": array for number, array in enumerate(inputs)}
    operands = f"{', '.join(f'%{n}' for n in arrays)} : {', '.join(f'!{n}' for n in arrays)}"
    init = data(change.shape, element)
    body = f"%r0 = linalg.{op} ins({operands}) outs(%init : !init) -> !r0"
    check(body, arrays | {"init": init}, (init + change).astype(init.dtype))


@pytest.mark.parametrize("element", TYPES)
def test_matmul_in_each_type(element: str) -> None:
    a, b = data((5, 19), element), data((19, 7), element)
    named("matmul", [a, b], a.astype(np.float64) @ b.astype(np.float64), element)


def test_boolean_matmul() -> None:
    a, b, c = data((5, 3)) > 1, data((3, 7)) > 0, data((5, 7)) > 1
    body = "%r0 = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c"
    check(body, {"a": a, "b": b, "c": c}, c | a @ b)


@pytest.mark.parametrize(
    "op, subscripts",
    [
        ("dot", "k,k->"),
        ("matvec", "mk,k->m"),
        ("vecmat", "k,kn->n"),
        ("batch_matvec", "bmk,bk->bm"),
        ("batch_reduce_matmul", "bmk,bkn->mn"),
        ("mmt4d", "mkab,nkcb->mnac"),
    ],
)
def test_products(op: str, subscripts: str) -> None:
    sizes = dict(zip("abckmn", (2, 3, 4, 5, 6, 7), strict=True))
    inputs = [data([sizes[c] for c in axes]) for axes in subscripts.split("->")[0].split(",")]
    named(op, inputs, np.einsum(subscripts, *inputs))


def test_quantized_matmul() -> None:
    a, b, init = data((4, 9), "i8") * 60, data((9, 5), "i8") * 50, data((4, 5), "i32")
    body = """
      %za = arith.constant 3 : i32
      %zb = arith.constant -7 : i32
      %r0 = linalg.quantized_matmul ins(%a, %b, %za, %zb : !a, !b, i32, i32) outs(%c : !c) -> !c
    """
    expected = init + (a.astype(np.int32) - 3) @ (b.astype(np.int32) + 7)
    check(body, {"a": a, "b": b, "c": init}, expected)


WINDOW = "{strides = dense<2> : vector<2xi64>, dilations = dense<1> : vector<2xi64>}"


@pytest.mark.parametrize(
    "op, filter_shape, subscripts",
    [
        ("conv_2d_nhwc_hwcf", (3, 2, 4, 5), "nyxchw,hwcf->nyxf"),
        ("conv_2d_nhwc_fhwc", (5, 3, 2, 4), "nyxchw,fhwc->nyxf"),
        ("depthwise_conv_2d_nhwc_hwc", (3, 2, 4), "nyxchw,hwc->nyxc"),
        ("depthwise_conv_2d_nhwc_hwcm", (3, 2, 4, 2), "nyxchw,hwcm->nyxcm"),
    ],
)
def test_convolutions(op: str, filter_shape: tuple[int, ...], subscripts: str) -> None:
    image, weights = data((2, 7, 8, 4)), data(filter_shape)
    windows = sliding_window_view(image, (3, 2), (1, 2))[:, ::2, ::2]
    named(f"{op} {WINDOW}", [image, weights], np.einsum(subscripts, windows, weights))


def test_pooling() -> None:
    image, init = data((2, 7, 8, 4), "i8"), data((2, 3, 4, 4), "i8")
    windows = sliding_window_view(image, (3, 2), (1, 2))[:, ::2, ::2]
    body = "%window = tensor.empty() : tensor<3x2xi8>\n" + "\n".join(
        f"%r{number} = linalg.pooling_nhwc_{kind} {WINDOW} "
        "ins(%x, %window : !x, tensor<3x2xi8>) outs(%init : !init) -> !init"
        for number, kind in enumerate(["sum", "min", "max_unsigned"])
    )
    largest = np.maximum(init.view(np.uint8), windows.view(np.uint8).max((4, 5))).view(np.int8)
    total, least = init + windows.sum((4, 5), np.int8), np.minimum(init, windows.min((4, 5)))
    check(body, {"x": image, "init": init}, total, least, largest)


@pytest.mark.parametrize("dynamic", [False, True])
def test_maps_reductions_and_copies(dynamic: bool) -> None:
    a, row, turned = data((5, 7)), data((7,)), data((7, 5))
    body = """
      %r0 = linalg.map { arith.subf } ins(%a, %r1 : !a, !a) outs(%a : !a)
      %r2 = linalg.reduce { arith.maximumf } ins(%a : !a) outs(%row : !row) dimensions = [0]
      %r3 = linalg.transpose ins(%a : !a) outs(%turned : !turned) permutation = [1, 0]
      %r4 = linalg.elementwise kind=#linalg.elementwise_kind<mul> ins(%a, %r1 : !a, !a)
          outs(%a : !a) -> !a
      %r5 = linalg.copy ins(%a : !a) outs(%whole : !whole) -> !whole
    """
    body = "%r1 = linalg.broadcast ins(%row : !row) outs(%a : !a) dimensions = [0]" + body
    inputs = {"a": a, "row": row, "turned": turned, "whole": data((5, 7), "i16")}
    expected = a - row, np.tile(row, (5, 1)), np.maximum(row, a.max(0)), a.T, a * row
    check(body, inputs, *expected, a.astype(np.int16), dynamic=dynamic)


@pytest.mark.parametrize(
    "element, tolerance", [("f16", 1e-3), ("bf16", 1e-2), ("f32", 1e-6), ("f64", 1e-14)]
)
def test_softmax(element: str, tolerance: float) -> None:
    x = data((3, 600, 2), element)
    powers = np.exp(x.astype(np.float64))
    body = "%r0 = linalg.softmax dimension(1) ins(%x : !x) outs(%x : !x) -> !x"
    expected = (powers / powers.sum(1, keepdims=True)).astype(x.dtype)
    check(body, {"x": x}, expected, tolerance=tolerance, dynamic=element == "f32")


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(5, 2, 7), (8, 2, 6)])
def test_pack_and_unpack(shape: tuple[int, ...], dynamic: bool) -> None:
    x = data(shape, "i32")
    padded = np.pad(x, [(0, -shape[0] % 4), (0, 0), (0, -shape[2] % 3)], constant_values=9)
    packed = padded.reshape(-1, 4, 2, padded.shape[2] // 3, 3).transpose(3, 0, 2, 4, 1)
    tiles = "[%three, %four]" if dynamic else "[3, 4]"
    layout = f"outer_dims_perm = [2, 0, 1] inner_dims_pos = [2, 0] inner_tiles = {tiles}"
    padding = "padding_value(%nine : i32)" if padded.shape != shape else ""
    body = f"""
      %three = arith.constant 3 : index
      %four = arith.constant 4 : index
      %nine = arith.constant 9 : i32
      %r0 = linalg.pack %x {padding} {layout} into %packed : !x -> !packed
      %r1 = linalg.unpack %packed {layout} into %x : !packed -> !x
    """
    check(body, {"x": x, "packed": packed + 1}, packed, x + 1, dynamic=dynamic)
