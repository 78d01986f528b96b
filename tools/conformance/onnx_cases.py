"""The node tests of the `onnx` package that are on numeric tensors."""

import importlib
import pickle
import pkgutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from harness import CACHE, Wrong

_NUMERIC = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()


@dataclass
class Case:
    model: bytes
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    rtol: float
    atol: float
    passes_in_onnxruntime: bool = False

    def compare(self, results: Sequence[np.ndarray]) -> None:
        if len(results) != len(self.outputs):
            raise Wrong(f"{len(results)} results, not {len(self.outputs)}")
        for got, want in zip(map(np.asarray, results), self.outputs):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                raise Wrong(f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
            same = got == want
            if want.dtype.kind not in "biu":
                wide = got.astype(np.float64), want.astype(np.float64)
                same = np.isclose(*wide, self.rtol, self.atol, equal_nan=True)
            if not same.all():
                first = f"{got[~same][0]} for {want[~same][0]}"
                raise Wrong(f"{(~same).sum()} of {same.size} elements differ, first {first}")


def _as_array(value: object) -> Any:
    """None unless it is a numeric tensor."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.name in [*_NUMERIC, "bfloat16"]:
        return np.asarray(value)
    return None


def run_in_onnxruntime(case: Case) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(case.model, options)
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, case.inputs)))


def _passes_in_onnxruntime(case: Case) -> bool:
    try:
        case.compare(run_in_onnxruntime(case))
    except Exception:  # ONNX Runtime's errors share no base class.
        return False
    return True


def collect(chosen: Callable[[list[str]], list[str]] = list) -> dict[str, Case]:
    """The cases whose inputs and outputs are all numeric tensors, from the `chosen` modules."""
    from onnx.backend.test.case import node

    # Its own `collect_testcases` imports every module, and each computes its expected results.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        modules = pkgutil.walk_packages(node.__path__, f"{node.__name__}.")
        for name in chosen([module.name for module in modules]):
            importlib.import_module(name)
    cases = {}
    for test in node._NodeTestCases:
        inputs, outputs = ([_as_array(value) for value in side] for side in test.data_sets[0])
        declared = [*test.model.graph.input, *test.model.graph.output]
        if all(each.type.HasField("tensor_type") for each in declared):
            if all(array is not None for array in inputs + outputs):
                case = Case(test.model.SerializeToString(), inputs, outputs, test.rtol, test.atol)
                case.passes_in_onnxruntime = _passes_in_onnxruntime(case)
                cases[test.name] = case
    return cases


def cached_cases() -> dict[str, Case]:
    path = CACHE / f"onnx-{onnx.__version__}-{onnxruntime.__version__}.pickle"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps({name: vars(case) for name, case in collect().items()}))
    return {name: Case(**fields) for name, fields in pickle.loads(path.read_bytes()).items()}
