"""Names reach the user, in calls and in errors, and nothing in a model is ignored."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import floats, model_of

import flowir

X = floats(2, 3)


def refusal(model):
    with pytest.raises(flowir.CompileError) as caught:
        flowir.compile(model)
    return str(caught.value)


def test_all_unsupported_ops_are_named_at_once_with_layer_and_reason():
    nodes = """
        ["/encoder/layer.3/text/Cast"] a = Cast<to=8>(x)
        ["/encoder/layer.4/Split"] y0, y1 = StringSplit(a)
        ["/encoder/layer.5/Pad"] y2 = Pad<mode="mirror">(x, pads)
        ["/head/Relu"] y3 = Relu<slope=2.0>(y2)
        ["/head/inner/Thing"] y4 = local.Thing(x)
    """
    message = refusal(model_of(nodes, {"x": X}, weights={"pads": [0, 1, 0, 1]}))
    assert message.splitlines() == [
        "<ModelProto>: 5 ops are not supported:",
        "  Cast in encoder.layer.3.text: FlowIR has no strings",
        "  StringSplit in encoder.layer.4: FlowIR has no rule for it",
        "  Pad in encoder.layer.5: mode='mirror' is not supported",
        "  Relu in head: the attribute 'slope' is not supported",
        "  local::Thing in head.inner: FlowIR has no rule for it",
    ]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Add(x, nothing)", "nothing defines the value 'nothing'"),
        ("y = Add(x, t) t = Neg(y)", "depends on itself"),
        ("y = Add(x)", "Add.*the input 'b' is missing"),
        ("y = Add(x, x, x)", "Add.*input 2 is not supported"),
        ("y = Add(x, four)", "Add.*must have one type"),
        ("y = MatMul(x, x)", "MatMul.*shapes do not agree"),
        ("y = Reshape(x, four)", "Reshape.*number of elements"),
        ("y = Unsqueeze(x, four)", "Unsqueeze.*has no axis 4"),
        ("y = Concat<axis=1.0>(x, x)", "Concat.*'axis' must have the type INT"),
        ("y, y1 = Relu(x)", "Relu.*result 1 is not supported"),
        ("y = TensorScatter<axis=1>(x, x, ids) ids = Cast<to=7>(x)", "must have rank 1 here"),
        ("y = Cast<to=17>(x)", "Cast.*float8_e4m3fn"),
        ("y = SequenceConstruct(x)", "the output 'y'.*not a sequence"),
        ("y = com.microsoft.FastGelu<exact=1>(x)", "FastGelu.*'exact' is not supported"),
    ],
)
def test_a_malformed_node(nodes, cause):
    with pytest.raises(flowir.CompileError, match=cause):
        flowir.compile(model_of(nodes, {"x": X}, weights={"four": [4]}))


def test_a_vendors_op_with_declared_results_is_refused_by_name():
    model = model_of('["/head/Thing"] y = local.Thing(x)', {"x": X})
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [2]))
    assert "local::Thing in head: FlowIR has no rule for it" in refusal(model)
    model.graph.node.append(helper.make_node("Relu", ["x"], ["y1"], slope=2))
    model.graph.output.add(name="y1")
    assert "2 ops are not supported" in refusal(model) and "local::Thing" in refusal(model)


def test_arguments_results_and_dimensions_keep_their_names(tmp_path):
    model = model_of('y_gap = Sub(a, b) ["/embed/table/Gather"] y_rows = Gather(a, ids)')
    for name, type, shape in [("a", 1, ["batch", 3]), ("b", 1, ["batch", 3]), ("ids", 7, [None])]:
        model.graph.input.append(helper.make_tensor_value_info(name, type, shape))
    flowir.compile(model).save(tmp_path / "m.flowir")
    executable = flowir.load(tmp_path / "m.flowir")
    main = executable["main"]
    assert [(x.name, x.shape) for x in main.inputs[:2]] == [(n, ("batch", 3)) for n in "ab"]
    assert (main.outputs[0].name, main.outputs[0].shape) == ("y_gap", ("batch", 3))

    result = executable(ids=np.int64([-1]), b=2 * X, a=X)
    np.testing.assert_array_equal(result.y_gap, -X)
    np.testing.assert_array_equal(result.y_rows, X[-1:])
    with pytest.raises(ValueError, match=r"\('batch'\) of argument 1 \('b'\)"):
        executable(X, X[:1], np.int64([0]))
    with pytest.raises(flowir.ExecutionError, match=r"embed\.table"):
        executable(X, X, np.int64([2]))
