"""ONNX files are sources."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import check, floats, model_of

import flowir

X = floats(2, 3)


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
    with pytest.raises(flowir.CompileError, match="m.onnx: an op is not.*\n  vendor::Mystery"):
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


def scaling(factor=2.0, location=None, offset=0):
    """`x * w`. With a location, `w` is in that file."""
    model = model_of("y = Mul(x, w)", {"x": X}, weights={"w": np.full_like(X, factor)})
    if location is not None:
        (weight,) = model.graph.initializer
        onnx.external_data_helper.set_external_data(weight, location, offset, X.nbytes)
        weight.ClearField("raw_data")
    return model


def write(path, model):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_a_proto_its_bytes_and_a_file_of_any_name(tmp_path):
    model = scaling()
    before = model.SerializeToString()
    for source in (model, before, bytearray(before), str(write(tmp_path / "m (1).pb", model))):
        np.testing.assert_array_equal(flowir.interpret(source, X), 2 * X)
    assert model.SerializeToString() == before


def test_it_needs_neither_torch_nor_another_process(tmp_path):
    program = """
import subprocess, sys, numpy as np
sys.modules.update(torch=None, torch_mlir=None, onnxruntime=None)
import flowir
subprocess.Popen.__init__ = None
assert (flowir.compile(sys.argv[1])(np.ones((2, 3), "f")) == 2).all()
"""
    subprocess.run(
        [sys.executable, "-c", program, write(tmp_path / "m.onnx", scaling())], check=True
    )


def test_the_cache_sees_weights_change_behind_the_links_of_a_hub(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    write(blobs / "a1", scaling(location="m.onnx_data"))
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../blobs/a1")
    link = snapshot / "m.onnx_data"

    def assert_scales_by(factor):
        executable = flowir.compile(snapshot / "m.onnx", cache=tmp_path / "cache")
        np.testing.assert_array_equal(executable(X), factor * X)

    for factor, blob in ((2, "b2"), (3, "b2"), (4, "c3")):
        np.full_like(X, factor).tofile(blobs / blob)
        link.unlink(missing_ok=True)
        link.symlink_to(f"../../blobs/{blob}")
        assert_scales_by(factor)
    entries = {path: path.stat().st_ino for path in (tmp_path / "cache").glob("*.flowir")}
    assert_scales_by(4)
    assert len(entries) == 3 and entries == {path: path.stat().st_ino for path in entries}


def test_weights_far_into_a_file_and_not_aligned(tmp_path):
    offset = 2**32 + 1
    with open(tmp_path / "w.bin", "wb") as file:  # It is one hole.
        file.seek(offset)
        file.write(X.tobytes())
    path = write(tmp_path / "m.onnx", scaling(location="w.bin", offset=offset))
    np.testing.assert_array_equal(flowir.compile(path)(X), X * X)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("missing.bin", "cannot read its file 'missing.bin': No such file"),
        ("short.bin", "'short.bin' does not hold 24 bytes"),
        ("../other.bin", "outside the model's folder"),
        ("link.bin", "a link that leaves the model's folder"),
    ],
)
def test_weights_that_cannot_be_read(tmp_path, location, cause):
    path = write(tmp_path / "model" / "m.onnx", scaling(location=location))
    X.tofile(tmp_path / "other.bin")
    X[0].tofile(path.parent / "short.bin")
    (path.parent / "link.bin").symlink_to(tmp_path / "other.bin")
    with pytest.raises(flowir.CompileError, match=f"m.onnx: .*tensor 'w': .*{cause}"):
        flowir.compile(path, cache=tmp_path / "cache")
    with pytest.raises(flowir.CompileError, match="give the model's path instead"):
        flowir.compile(path.read_bytes())


def test_a_pointer_of_git_lfs_is_explained(tmp_path):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    with pytest.raises(flowir.CompileError, match="git lfs pull"):
        flowir.compile(tmp_path / "m.onnx")


def test_local_functions_with_attributes():
    functions = """
        <domain: "local", opset_import: ["" : 21]>
        Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Twice <factor> (a) => (b, c) {
            b = local.Leak<slope: float = @factor>(a)
            c = local.Leak(b)
        }
    """
    model = model_of("y0, y1 = local.Twice<factor=0.25>(x)", {"x": X}, functions=functions)
    for got, slope in zip(flowir.compile(model)(X), (0.25, 0.125), strict=True):
        np.testing.assert_array_equal(got, np.where(X < 0, X * slope, X))


def test_the_long_name_of_the_default_domain_and_nodes_out_of_order():
    model = model_of("y = Neg(t) t = Abs(x) unused = NoSuchOp(x)", {"x": X})
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    np.testing.assert_array_equal(flowir.interpret(model, X), -np.abs(X))


def test_old_opsets_have_attributes_for_inputs():
    nodes = """
        y0 = Slice<starts=[1], ends=[1000], axes=[1]>(x)
        y1 = Pad<pads=[0, 1, 1, -1], value=2.5>(x)
        y2 = Clip<min=-0.5>(x)
        y3, y4 = TopK<k=2>(x)
        y5 = Unsqueeze<axes=[0, 3]>(x)
        y6, y7 = Split<split=[1, 2], axis=1>(x)
        y8 = ReduceSum<axes=[0], keepdims=0>(x)
    """
    check(nodes, {"x": X}, opset=9)
