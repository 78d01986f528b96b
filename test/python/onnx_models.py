"""ONNX models from a few lines of ONNX's own syntax, and their results in ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import flowir


def model_of(nodes, *runs, weights=None, opset=21, functions=""):
    """Each run maps the inputs' names to arrays, and a size that differs between runs is dynamic.

    The outputs are the values whose names start with "y".
    """
    domains = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    head = f"<ir_version: 10, opset_import: [{domains}]>"
    model = onnx.parser.parse_model(f"{head} main () => () {{ {nodes} }} {functions}")
    graph = model.graph
    for name in runs[0] if runs else ():
        arrays = [np.asarray(run[name]) for run in runs]
        columns = enumerate(zip(*(array.shape for array in arrays)))
        shape = [sizes[0] if len(set(sizes)) == 1 else f"{name}_{axis}" for axis, sizes in columns]
        type = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        graph.input.append(helper.make_tensor_value_info(name, type, shape))
    for name, array in (weights or {}).items():
        graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    names = [name for node in graph.node for name in node.output if name.startswith("y")]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_matches_onnxruntime(model, *runs, tolerance=1e-5):
    """Gives the executable."""
    session, executable = onnxruntime_session(model), flowir.compile(model)
    for run in runs:
        feeds = {name: np.asarray(array) for name, array in run.items()}
        results = executable(**feeds)
        results = results if isinstance(results, tuple) else [results]
        for output, got, want in zip(
            model.graph.output, results, session.run(None, feeds), strict=True
        ):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), output.name
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=output.name)
            else:
                np.testing.assert_array_equal(got, want, output.name)
    return executable


def check(nodes, *runs, tolerance=1e-5, **options):
    model = model_of(nodes, *runs, **options)
    return assert_matches_onnxruntime(model, *runs, tolerance=tolerance)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(dtype, *shape, seed=0):
    """From all of the type's range."""
    limits, rng = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
