"""The `python` back end, third-party back ends, and whole programs with offload."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import reference

import flowir
from flowir.runtime import checking

EXAMPLE = Path(__file__).parents[3] / "examples" / "sparse_backend.py"
X = np.arange(12, dtype=np.float32).reshape(3, 4)
WEIGHTS = np.zeros((4, 5), np.float32)
WEIGHTS[[0, 3, 3], [1, 1, 4]] = 2, -3, 5
LAYER = f"""
func.func @main(%x: tensor<?x4xf32>) -> tensor<?x5xf32> {{
  %w = arith.constant dense<{WEIGHTS.tolist()}> : tensor<4x5xf32>
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %zeros = tensor.splat %zero[%rows] : tensor<?x5xf32>
  %0 = linalg.matmul ins(%x, %w : tensor<?x4xf32>, tensor<4x5xf32>)
      outs(%zeros : tensor<?x5xf32>) -> tensor<?x5xf32>
  %1 = math.absf %0 : tensor<?x5xf32>
  return %1 : tensor<?x5xf32>
}}"""
DECLARED = """
func.func private @extremes(tensor<3x4xf32>, f32) -> (tensor<3xf32>, tensor<3xi64>)
    attributes {flow.codegen = "python"}
func.func @main(%x: tensor<3x4xf32>, %s: f32) -> (tensor<3xf32>, tensor<3xi64>) {
  %0:2 = call @extremes(%x, %s) : (tensor<3x4xf32>, f32) -> (tensor<3xf32>, tensor<3xi64>)
  return %0#0, %0#1 : tensor<3xf32>, tensor<3xi64>
}"""


def offloaded(executable):
    return executable.report()["functions"]["main"]["offloaded"]


def with_kernels(source, **kernels):
    return flowir.compile(source, offload={"python": {"kernels": kernels}})


@pytest.mark.parametrize("name", reference.CASES)
def test_the_cases_stay_exact(name):
    make_inputs, expected = reference.CASES[name]
    path = Path(reference.__file__).with_name(f"{name}.mlir")
    executable = flowir.compile(path, offload=["blas", "c"])
    for seed in reference.SEEDS:
        inputs = make_inputs(seed)
        results = executable(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        for actual, wanted in zip(results, expected(*inputs), strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


def test_python_kernels_for_ops():
    executable = with_kernels(LAYER, matmul=np.matmul, **{"math.absf": np.negative})
    assert offloaded(executable) == {"python": 2}
    np.testing.assert_array_equal(executable(X), -(X @ WEIGHTS))
    assert executable(X[:0]).shape == (0, 5)


def test_a_python_kernel_for_a_declaration():
    executable = with_kernels(DECLARED, extremes=lambda x, s: (x.max(1) * s, x.argmax(1)))
    largest, where = executable(X, -0.5)
    np.testing.assert_array_equal(largest, [-1.5, -3.5, -5.5])
    np.testing.assert_array_equal(where, [3, 3, 3])


def test_a_python_exception_reaches_the_caller():
    def picky(x, w):
        if len(x) == 1:
            raise LookupError("one row")
        return x @ w if len(x) == 3 else x

    executable = with_kernels(LAYER, matmul=picky)
    with pytest.raises(LookupError, match="one row"):
        executable(X[:1])
    with pytest.raises(flowir.ExecutionError, match=r"'matmul' must return .* \(2, 5\), not"):
        executable(X[:2])
    with checking():
        np.testing.assert_array_equal(executable(X), abs(X @ WEIGHTS))


def test_python_kernels_cannot_be_saved(tmp_path):
    with pytest.raises(Exception, match="'python'.*saved|save.*'python'"):
        flowir.compile(LAYER, offload=["python"]).save(tmp_path / "layer.flowir")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("offload", "error", "message"),
    [
        (["cuda"], ValueError, "unknown back end 'cuda'; the known ones are blas, c, python"),
        ({"c": {"cc": "gcc"}}, ValueError, "its options are compiler, flags, source_path"),
        ({"blas": {"min_flops": "many"}}, TypeError, "'min_flops' must be int, not 'many'"),
        ({"python": {"kernels": {"f": 1}}}, TypeError, "dict of callables"),
        ("blas", TypeError, "offload must be"),
    ],
)
def test_wrong_options(offload, error, message):
    with pytest.raises(error, match=message):
        flowir.compile(LAYER, offload=offload)


def test_the_example_repacks_its_constant_at_each_load(tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    runpy.run_path(str(EXAMPLE))
    executable = flowir.compile(LAYER, offload=["sparse", "blas"])
    assert offloaded(executable) == {"sparse": 1}
    executable.save(tmp_path / "layer.flowir")
    np.testing.assert_array_equal(flowir.load(tmp_path / "layer.flowir")(X), abs(X @ WEIGHTS))
    too_dense = flowir.compile(LAYER, offload={"sparse": {"max_density": 0.1}, "blas": {}})
    assert offloaded(too_dense) == {"blas": 1}


def test_an_entry_point_registers_a_back_end(tmp_path):
    (tmp_path / "sparse_backend.py").write_text(EXAMPLE.read_text())
    metadata = tmp_path / "vendor-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: vendor\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[flowir.backends]\nsparse = sparse_backend:Sparse")
    script = f"import flowir; print(flowir.compile({LAYER!r}, offload=['sparse']).report())"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "'offloaded': {'sparse': 1}" in output
