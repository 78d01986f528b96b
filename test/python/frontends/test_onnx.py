"""ONNX files are sources."""

import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import flowir


def save(path, nodes, weights=(), opset=13):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 20]) for name in "xy")
    graph = helper.make_graph(nodes, "a graph", [x], [y], list(weights))
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("vendor", 1)]
    model = helper.make_model(graph, opset_imports=imports)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def test_a_model_with_a_dynamic_batch_and_external_weights(tmp_path):
    rng = np.random.default_rng(0)
    w, x = rng.standard_normal((20, 20), np.float32), rng.standard_normal((5, 20), np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Relu", ["product"], ["positive"]),
        helper.make_node("CumSum", ["positive", "axis"], ["y"]),
    ]
    weights = [numpy_helper.from_array(w, "w"), numpy_helper.from_array(np.array(1), "axis")]
    executable = flowir.compile(save(tmp_path / "modèle.onnx", nodes, weights))
    np.testing.assert_allclose(executable(x), np.maximum(x @ w, 0).cumsum(1), 1e-5, 1e-5)


def test_an_unknown_op_is_named(tmp_path):
    path = save(tmp_path / "m.onnx", [helper.make_node("Mystery", ["x"], ["y"], domain="vendor")])
    with pytest.raises(flowir.CompileError, match="m.onnx.*Mystery"):
        flowir.compile(path)


@pytest.mark.parametrize("contents", [b"", b"not a model"])
def test_a_damaged_file(tmp_path, contents):
    (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(flowir.CompileError, match="m.onnx: cannot read this ONNX model"):
        flowir.compile(tmp_path / "m.onnx")


def test_without_the_extra(tmp_path, monkeypatch):
    (tmp_path / "m.onnx").touch()
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(flowir.CompileError, match=r"flowir\[onnx\]"):
        flowir.compile(tmp_path / "m.onnx")
