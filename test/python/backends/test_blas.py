"""Products of every layout through OpenBLAS, against NumPy."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flowir
from flowir.runtime import checking


def tensor(loops, sizes, element="f32"):
    return f"tensor<{''.join(f'{sizes[loop]}x' for loop in loops)}{element}>"


def generic(name, operands, loops, sizes, body, element="f32"):
    """`operands` are pairs of a value and the letters of its loops, with the init last."""
    maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(own)})>" for _, own in operands]
    kinds = ['"parallel"' if loop in operands[-1][1] else '"reduction"' for loop in loops]
    *inputs, init = [value for value, _ in operands]
    *types, result = [tensor(own, sizes, element) for _, own in operands]
    arguments = ", ".join(f"%e{number}: {element}" for number in range(len(operands)))
    return f"""
    {name} = linalg.generic
        {{indexing_maps = [{", ".join(maps)}], iterator_types = [{", ".join(kinds)}]}}
        ins({", ".join(inputs)} : {", ".join(types)}) outs({init} : {result}) {{
      ^bb0({arguments}):
        {body.replace("T", element)}
    }} -> {result}"""


MULTIPLY_ADD = "%p = arith.mulf %e0, %e1 : T\n%s = arith.addf %e2, %p : T\nlinalg.yield %s : T"
ADD = "%s = arith.addf %e0, %e1 : T\nlinalg.yield %s : T"


def arrays(sizes, *subscripts, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, [sizes[loop] for loop in own]).astype(dtype) for own in subscripts]


def offloaded(executable):
    return executable.report()["functions"]["main"]["offloaded"]


@pytest.mark.parametrize(
    ("a", "b", "c", "element"),
    [
        ("mk", "kn", "mn", "f32"),
        ("km", "nk", "mn", "f64"),
        ("mk", "kn", "nm", "f32"),
        ("bmk", "bnk", "bmn", "f32"),
        ("bhmk", "kn", "bhmn", "f32"),
        ("mbk", "kbn", "bmn", "f64"),
        ("mk", "k", "m", "f32"),
    ],
)
def test_layouts_with_dynamic_sizes(a, b, c, element):
    open_sizes, loops = dict.fromkeys("bhmnk", "?"), sorted({*a, *b})
    ta, tb, tc = (tensor(own, open_sizes, element) for own in (a, b, c))
    operands = [("%a", a), ("%b", b), ("%c", c)]
    executable = flowir.compile(
        f"""func.func @main(%a: {ta}, %b: {tb}, %c: {tc}) -> {tc} {{
          {generic("%r", operands, loops, open_sizes, MULTIPLY_ADD, element)}
          return %r : {tc}
        }}""",
        offload=["blas"],
        threads=3,
    )
    assert offloaded(executable) == {"blas": 1}
    shapes = [(2, 3, 70, 45, 33), (1, 1, 60, 130, 50), (2, 1, 1, 5, 3), (1, 2, 4, 1, 1)]
    for shape in [*shapes, (2, 2, 3, 4, 0), (0, 2, 0, 4, 3), (1, 1, 1, 1, 4)]:
        sizes = dict(zip("bhmnk", shape, strict=True))
        x, y, z = arrays(sizes, a, b, c, dtype=f"float{element[1:]}")
        with checking():
            np.testing.assert_array_equal(executable(x, y, z), z + np.einsum(f"{a},{b}->{c}", x, y))


@pytest.mark.parametrize("start", [0.0, 1.5])
def test_a_chain_with_a_transpose_and_a_bias_is_one_call(start):
    sizes = {"m": 5, "n": 7, "k": 3}
    x, w, bias, v = arrays(sizes, "mk", "nk", "n", "nk")
    mk, nk, kn, mn, n = (tensor(own, sizes) for own in ("mk", "nk", "kn", "mn", "n"))
    executable = flowir.compile(
        f"""func.func @main(%x: {mk}, %w: {nk}, %bias: {n}) -> {mk} {{
          %v = arith.constant dense<{v.tolist()}> : {nk}
          %zeros = arith.constant dense<0.0> : {mn}
          %start = arith.constant dense<{start}> : {mk}
          %empty = tensor.empty() : {kn}
          %t = linalg.transpose ins(%w : {nk}) outs(%empty : {kn}) permutation = [1, 0]
          %0 = linalg.matmul ins(%x, %t : {mk}, {kn}) outs(%zeros : {mn}) -> {mn}
          {generic("%1", [("%bias", "n"), ("%0", "mn"), ("%zeros", "mn")], "mn", sizes, ADD)}
          %2 = linalg.matmul ins(%1, %v : {mn}, {nk}) outs(%start : {mk}) -> {mk}
          return %2 : {mk}
        }}""",
        offload=["blas"],
    )
    report = executable.report()["functions"]["main"]
    assert (report["offloaded"], report["dispatches"]) == ({"blas": 1}, 0)
    assert report["workspace_bytes"] >= 5 * 7 * 4
    with checking():
        np.testing.assert_array_equal(executable(x, w, bias), (x @ w.T + bias) @ v + start)


SQUARE = """
func.func @main(%a: tensor<200x200xf32>) -> tensor<200x200xf32> {
  %0 = linalg.matmul ins(%a, %a : tensor<200x200xf32>, tensor<200x200xf32>)
      outs(%a : tensor<200x200xf32>) -> tensor<200x200xf32>
  return %0 : tensor<200x200xf32>
}"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_openblas_starts_no_threads(tmp_path):
    flowir.compile(SQUARE, offload=["blas"], threads=1).save(tmp_path / "square.flowir")
    script = """if True:
        import os, sys, numpy as np, flowir
        before = len(os.listdir("/proc/self/task"))
        square = flowir.load(sys.argv[1], threads=1)
        assert (square(np.ones((200, 200), np.float32)) == 201).all()
        assert len(os.listdir("/proc/self/task")) == before"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "square.flowir"], check=True)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy_openblas32", None)
    with pytest.raises(flowir.CompileError, match=r"flowir\[blas\]"):
        flowir.compile(SQUARE, offload=["blas"])


def test_more_callers_than_openblas_has_buffers_for(capfd):
    sizes = dict.fromkeys("mnk", 384)
    a, b, c = (tensor(loops, sizes) for loops in ("mk", "kn", "mn"))
    source = f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %zero = arith.constant dense<0.0> : {c}
      %c = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zero : {c}) -> {c}
      return %c : {c}
    }}"""
    exe, (x, y) = flowir.compile(source, threads=1, offload=["blas"]), arrays(sizes, "mk", "kn")
    assert offloaded(exe) == {"blas": 1}
    start, expected = threading.Barrier(300), x @ y

    def call(_):
        start.wait()
        return np.array_equal(exe(x, y), expected)

    with ThreadPoolExecutor(start.parties) as pool:
        assert all(pool.map(call, range(start.parties)))
    assert capfd.readouterr().err == ""
