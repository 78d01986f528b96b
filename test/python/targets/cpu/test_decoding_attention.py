"""Attention over a cache: grouped heads, masks that hide keys, and few queries."""

import numpy as np
import pytest
from cpu_programs import Program, ins, normal, outs

import flowir
from flowir.passes import DecomposeLinalgExt
from flowir.support.dtypes import type_name

SOURCE = """
!q = tensor<{groups}x{members}x{m}x{d}x{t}>
!k = tensor<{groups}x{members}x{n}x{d}x{t}>
!v = tensor<{groups}x{members}x{n}x{e}x{t}>
!m = tensor<{groups}x{members}x{m}x{n}x{s}>
!r = tensor<{groups}x{members}x{m}x{e}x{s}>
func.func @main(%q: !q, %keys: {keys}, %values: {values}, %mask: {mask}, %r: !r) -> !r {{
  %two = arith.constant 2 : index
  %queries = tensor.dim %q, %two : !q
  %k0 = tensor.empty() : !k
  %v0 = tensor.empty() : !v
  %m0 = tensor.empty({queries}) : !m
  %k = linalg.generic {{indexing_maps = [affine_map<(g, h, n, d) -> (g, {order})>,
      affine_map<(g, h, n, d) -> (g, h, n, d)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}}
      ins(%keys : {keys}) outs(%k0 : !k) {{
  ^bb0(%x: {t}, %unused: {t}):
    linalg.yield %x : {t}
  }} -> !k
  %v = linalg.broadcast ins(%values : {values}) outs(%v0 : !v) dimensions = [1]
  %m = linalg.broadcast ins(%mask : {mask}) outs(%m0 : !m) dimensions = [1]
  %scale = arith.constant 0.25 : {s}
  %y = linalg_ext.attention ins(%q, %k, %v : !q, !k, !v) scale(%scale : {s}) mask(%m : !m)
      outs(%r : !r) {zeros} -> !r
  return %y : !r
}}
"""


def compiled(groups, members, m, n, d, e, dtype, transposed=False, zeros=True, **options):
    t, s = type_name(np.dtype(dtype)), "f64" if dtype == np.float64 else "f32"
    source = SOURCE.format(
        **{"groups": groups, "members": members, "m": m, "n": n, "d": d, "e": e, "t": t, "s": s},
        keys=f"tensor<{groups}x{d}x{n}x{t}>" if transposed else f"tensor<{groups}x{n}x{d}x{t}>",
        values=f"tensor<{groups}x{n}x{e}x{t}>",
        mask=f"tensor<{groups}x{m}x{n}x{s}>",
        order="d, n" if transposed else "n, d",
        queries="%queries" if m == "?" else "",
        zeros="zero_masked_rows" * zeros,
    )
    return flowir.compile(source, **{"threads": 2, **options})


def check(executable, sizes, dtype, filled, window, transposed=False):
    """The last `m` of `filled` tokens attend. The rest of the cache is NaN, and must not count."""
    groups, members, m, n, d, e = sizes
    q = normal(groups, members, m, d).astype(dtype)
    k, v = normal(groups, n, d, seed=1).astype(dtype), normal(groups, n, e, seed=2).astype(dtype)
    behind = np.arange(filled - m, filled)[:, None] - np.arange(n)
    mask = np.where((behind >= 0) & (behind < window), normal(groups, m, n, seed=3), -np.inf)
    weights = np.exp(0.25 * q.astype(np.float64) @ k[:, None].swapaxes(2, 3) + mask[:, None])
    expected = weights / weights.sum(3, keepdims=True) @ v[:, None]
    k[:, filled:] = v[:, filled:] = np.nan
    wide = np.result_type(dtype, np.float32)
    arguments = q, k.swapaxes(1, 2) if transposed else k, v, mask.astype(wide)
    with flowir.runtime.checking():
        actual = executable(*arguments, np.empty(expected.shape, wide))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("sizes", "dtype", "options"),
    [
        ((3, 3, 200, 64, 64), np.float32, {}),
        ((1, 7, 150, 20, 33), np.float16, {"threads": 3}),
        ((2, 1, 70, 8, 5), np.float64, {"transposed": True}),
        ((1, 26, 90, 16, 24), np.float32, {"cpu": "x86-64-v2"}),
    ],
)
def test_any_number_of_queries_on_a_cache_that_is_partly_filled(sizes, dtype, options):
    if "cpu" in options and flowir.runtime.cpu.host_architecture() != "x86_64":
        options = {}
    groups, members, n, d, e = sizes
    executable = compiled(groups, members, "?", n, d, e, dtype, **options)
    for m, filled, window in [
        *((1, filled, n) for filled in (1, 2, 33, n)),
        *((m, n - 3, window) for m in (1, 2, 3, 20) for window in (1, 4, n)),
        (n, n, 40),
    ]:
        sizes = groups, members, m, n, d, e
        check(executable, sizes, dtype, filled, window, "transposed" in options)


@pytest.mark.parametrize("way", ["cpu", "cuda-sim", "decomposed"])
@pytest.mark.parametrize("queries", [1, 7])
def test_softcap(queries, way):
    p = Program()
    q, k, v = (p.argument(normal(2, n, 8, seed=i)) for i, n in enumerate([queries, 20, 20]))
    weights = np.exp(1.5 * np.tanh(q.array @ k.array.swapaxes(1, 2) / 1.5))
    expected = weights / weights.sum(2, keepdims=True) @ v.array
    scale, out = p.scalar(1.0, "f32"), p.empty(expected)
    text = f"linalg_ext.attention {ins(q, k, v)} scale({scale} : f32) {outs(out)} {{softcap = 1.5}}"
    options = (
        {"passes": {"input": [DecomposeLinalgExt()]}} if way == "decomposed" else {"target": way}
    )
    p.check(result := p.op(expected, f"{text} -> TYPE"), tolerance=1e-5, **options)
    interpreted = flowir.interpret(p.text(result), q.array, k.array, v.array)
    np.testing.assert_allclose(interpreted, expected, atol=1e-5)


@pytest.mark.parametrize("zeros", [False, True])
def test_hidden_rows_and_nan(zeros):
    executable = compiled(2, 2, "?", 130, 8, 8, np.float32, zeros=zeros)
    k, v = normal(2, 130, 8), np.ones((2, 130, 8), np.float32)
    for m in (1, 5):
        q, mask = normal(2, 2, m, 8), np.zeros((2, m, 130), np.float32)
        mask[0], q[1, 0, 0, 3] = -np.inf, np.nan
        expected = np.ones_like(q)
        expected[0], expected[1, 0, 0] = 0 if zeros else np.nan, np.nan
        np.testing.assert_allclose(executable(q, k, v, mask, q), expected, atol=1e-6)
