"""Scatters and scans, which many threads share."""

import numpy as np
import pytest
from cpu_programs import ins, normal, outs, whole_numbers
from cuda_programs import Program

import flowir

REGIONS = {
    "set": ("linalg_ext.yield %a : T", lambda new, old: new),
    "addf": ("%r = arith.addf %a, %b : T\nlinalg_ext.yield %r : T", np.add),
    "addi": ("%r = arith.addi %a, %b : T\nlinalg_ext.yield %r : T", np.add),
    "maxsi": ("%r = arith.maxsi %a, %b : T\nlinalg_ext.yield %r : T", np.maximum),
    "xori": ("%r = arith.xori %a, %b : T\nlinalg_ext.yield %r : T", np.not_equal),
    "subi": ("%r = arith.subi %a, %b : T\nlinalg_ext.yield %r : T", np.subtract),
}


def region(kind, element):
    return f"{{ ^bb0(%a: T, %b: T):\n{REGIONS[kind][0]} }}".replace("T", element)


def scatter(p, kind, original, updates, axes, indices=None):
    box = (1,) * (original.ndim + 1 - updates.ndim) + updates.shape[1:]
    if indices is None:
        starts = [original.shape[axis] - box[axis] + 1 for axis in axes]
        indices = np.random.default_rng(0).integers(0, starts, (len(updates), len(axes)), np.int32)
    expected = original.copy()
    for update, row in zip(updates, indices):
        start = dict(zip(axes, row))
        at = tuple(slice(start.get(axis, 0), start.get(axis, 0) + n) for axis, n in enumerate(box))
        if expected[at].shape == box:
            expected[at] = REGIONS[kind][1](update.reshape(box), expected[at])
    *given, old = map(p.argument, (updates, indices, original))
    text = f"dimension_map {list(axes)} {ins(*given)} {outs(old)} {region(kind, old.element)}"
    return p.op(expected, f"linalg_ext.scatter {text} -> TYPE")


@pytest.mark.parametrize("dynamic", [False, True])
def test_scatters_apply_repeated_indices_in_order(dynamic):
    p, integers = Program(dynamic), whole_numbers(1100, 2, 3, dtype=np.int64)
    # The floats must agree to the bit, and a subtraction is not commutative.
    results = [scatter(p, "addf", normal(9, 5), normal(700, 4), [0])]
    results.append(scatter(p, "subi", integers[:7].reshape(2, 3, 7), integers[:300, :, :2], [2, 1]))
    results.append(scatter(p, "set", normal(900) > 0, normal(1100) > 0, [0]))
    results.append(scatter(p, "set", normal(4, 9), normal(0 if dynamic else 1, 2, 7), [1, 0]))
    p.check(*results, arch="sm_90" if dynamic else "sm_80")


@pytest.mark.parametrize("count", [1, 300])
def test_an_index_out_of_range_is_an_error_and_no_wild_store(count):
    p, indices = Program(), np.zeros((count, 1), np.int64)
    executable = p.compile(scatter(p, "set", normal(5, 3), normal(count, 3), [0], indices))
    for wrong in (5, -1, 2**40):
        indices[-1] = wrong
        with pytest.raises(flowir.ExecutionError, match="scatter index is out of range"):
            executable(*p.inputs)


def scan(p, kind, array, axis, exclusive=False):
    start = (whole_numbers(*np.delete(array.shape, axis), seed=1)).astype(array.dtype)
    joined = np.concatenate([np.expand_dims(start, axis), array], axis)
    running = REGIONS[kind][1].accumulate(joined, axis, array.dtype)
    source, first = p.argument(array), p.argument(start)
    result = p._value(np.delete(running, -1 if exclusive else 0, axis))
    total = p._value(running.take(-1, axis))
    total.name += "_total"
    p.lines.append(
        f"{result.name}, {total.name} = linalg_ext.scan dimension({axis}) "
        f"{'exclusive' * exclusive} {ins(source)} {outs(source, first)} "
        f"{region(kind, source.element)} -> {result.type}, {total.type}"
    )
    return result, total


@pytest.mark.parametrize("dynamic", [False, True])
def test_scans(dynamic):
    p = Program(dynamic)
    kernels = p.check(
        *scan(p, "addf", whole_numbers(20011), 0),
        *scan(p, "addi", whole_numbers(2, 1030, 3, dtype=np.int8), 1, exclusive=True),
        *scan(p, "maxsi", np.arange(3 * 45).reshape(3, 45) * 7 % 50 - 2**40, 1),
        *scan(p, "xori", normal(2, 0 if dynamic else 64) > 0, 1),
        *scan(p, "subi", whole_numbers(2, 9, 5, dtype=np.int32), 1, exclusive=True),
        arch="sm_80" if dynamic else "sm_90",
    )
    assert sum("shfl.sync" in ptx for ptx in kernels) == (8 if dynamic else 6)
