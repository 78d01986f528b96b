"""Harder forms of ONNX's node tests: other values, empty tensors, dynamic sizes and constants.

Where the inputs change, a result counts only if ONNX Runtime and ONNX's reference agree on it.
"""

import math
import multiprocessing
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx_cases import Case, run_in_onnxruntime

Arrays = list[np.ndarray]
# Their first input is a size.
_MAKERS = {"ConstantOfShape", "Range", "MelWeightMatrix", "AffineGrid"}
_MAKERS |= {"BlackmanWindow", "HammingWindow", "HannWindow"}
# ONNX does not say what these give. `docs/onnx.md` says what FlowIR does.
_UNDEFINED = dict.fromkeys(["MaxPool", "ConvTranspose", "Attention"], "not_a_number")
_UNDEFINED["DynamicQuantizeLinear"] = "infinite"


def _rewritten(case: Case, fixed: Sequence[bool], is_dynamic: bool) -> Case:
    """With the inputs that are `fixed` as weights."""
    model = onnx.load_model_from_string(case.model)
    graph, declared = model.graph, list(model.graph.input)
    del graph.input[:], graph.value_info[:]
    model.ir_version = max(model.ir_version, 4)  # Before it, weights had to be inputs too.
    for each, array, is_fixed in zip(declared, case.inputs, fixed):
        if is_fixed:
            graph.initializer.append(onnx.numpy_helper.from_array(array, each.name))
            continue
        for dimension in each.type.tensor_type.shape.dim if is_dynamic else ():
            dimension.Clear()
        graph.input.append(each)
    for each in graph.output:
        each.type.tensor_type.ClearField("shape")
    inputs = [array for array, is_fixed in zip(case.inputs, fixed) if not is_fixed]
    return replace(case, model=model.SerializeToString(), inputs=inputs)


def _sprinkled(inputs: Arrays, special: Callable[[np.dtype], list]) -> Arrays:
    rng, changed = np.random.default_rng(0), []
    for array in inputs:
        changed.append(array.copy())
        if array.dtype == inputs[0].dtype and (values := special(array.dtype)):
            places = rng.permutation(array.size)[: min(-(-array.size // 2), 2 * len(values))]
            changed[-1].reshape(-1)[places] = np.resize(np.array(values, array.dtype), len(places))
    return changed


def _not_a_number(dtype: np.dtype) -> list:
    return [math.nan] if dtype.kind == "f" else []


def _infinite(dtype: np.dtype) -> list:
    return [-math.inf, math.inf] if dtype.kind == "f" else []


def _extreme(dtype: np.dtype) -> list:
    if dtype.kind in "iu":
        return [np.iinfo(dtype).min, np.iinfo(dtype).max, 1]
    return [0.0, 100.0, -100.0, -0.0] if dtype.kind == "f" else []


def _cut(inputs: Arrays, axis: int, size: int) -> Arrays:
    """The first input, and those like it, with fewer elements along an axis."""
    first = inputs[0]
    return [
        x.take(range(min(size, x.shape[axis])), axis)
        if x.ndim == first.ndim > 0 and x.shape[axis] == first.shape[axis]
        else x
        for x in inputs
    ]


def _agreed(case: Case, inputs: Arrays) -> Case | None:
    try:
        reference = ReferenceEvaluator(case.model)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            outputs = reference.run(None, dict(zip(reference.input_names, inputs)))
        changed = replace(case, inputs=inputs, outputs=list(map(np.asarray, outputs)), atol=1e-5)
        changed.compare(run_in_onnxruntime(changed))
    except Exception:  # They differ, or one of them refuses.
        return None
    return changed


def given_form(case: Case) -> Iterator[tuple[str, Case]]:
    yield "as given", case


def constant_form(case: Case) -> Iterator[tuple[str, Case]]:
    yield "as given", _rewritten(case, [True] * len(case.inputs), False)


def dynamic_form(case: Case) -> Iterator[tuple[str, Case]]:
    """One model with several inputs. As in real files, its sizes, axes and scalars are weights."""
    nodes = onnx.load_model_from_string(case.model).graph.node
    if not case.inputs or any(node.op_type in _MAKERS for node in nodes):
        yield "as given", case
        return
    first = case.inputs[0]
    is_data = [x is first or (x.ndim > 1 or x.shape == first.shape) for x in case.inputs]
    case = _rewritten(case, [not each for each in is_data], True)
    yield "as given", case
    others = {
        f.__name__[1:]: _sprinkled(case.inputs, f) for f in (_not_a_number, _infinite, _extreme)
    }
    for axis, size in ((0, 0), (-1, 0), (-1, 1)):
        others[f"axis {axis} of size {size}"] = _cut(case.inputs, axis, size)
    for node in nodes:
        others.pop(_UNDEFINED.get(node.op_type, ""), None)
    # Some of these inputs crash ONNX Runtime.
    fork = multiprocessing.get_context("fork")
    with suppress(BrokenExecutor), ProcessPoolExecutor(1, fork) as process:
        for name, inputs in others.items():
            if changed := process.submit(_agreed, case, inputs).result():
                yield name, changed


FORMS = {"given": given_form, "constant": constant_form, "dynamic": dynamic_form}
