"""The vector kernels of scan, scatter and top-k, against NumPy."""

import numpy as np
import pytest
from cpu_programs import Program, Value, ins, normal, outs, whole_numbers

import flowir

ADD = "%r = arith.addf %a, %b : f32"


def ext(p, name, head, inputs, inits, expected, body, yields=None):
    results = [
        Value(f"%e{len(p.lines)}_{n}", x, i.dynamic)
        for n, (x, i) in enumerate(zip(expected, inits, strict=True))
    ]
    element = inputs[0].element
    p.lines.append(
        f"{', '.join(r.name for r in results)} = linalg_ext.{name} {head} {ins(*inputs)} "
        f"{outs(*inits)} {{ ^bb0(%a: {element}, %b: {element}):\n{body}\n"
        f"linalg_ext.yield %r : {yields or element} }} -> {', '.join(r.type for r in results)}"
    )
    return results


def scan(p, x, axis, function, body, exclusive=False):
    start = whole_numbers(*np.delete(x.shape, axis), dtype=x.dtype, seed=1)
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    joined = np.concatenate([np.expand_dims(start, axis), x], axis)
    running = function.accumulate(joined, axis, wide).astype(x.dtype)
    expected = np.delete(running, -1 if exclusive else 0, axis), running.take(-1, axis)
    head = f"dimension({axis}) {'exclusive' * exclusive}"
    return ext(p, "scan", head, [p.argument(x)], [p.empty(x), p.argument(start)], expected, body)


@pytest.mark.parametrize("dynamic", [False, True])
def test_scans(dynamic):
    p = Program(dynamic)
    integers, maximum = whole_numbers(3, 41, dtype=np.int32), "%r = arith.maxsi %a, %b : i32"
    p.check(
        *scan(p, whole_numbers(3, 37), 1, np.add, ADD, exclusive=True),
        *scan(p, whole_numbers(2, 5, 75), 1, np.add, ADD),
        *scan(p, whole_numbers(2, 0), 1, np.add, ADD),
        *scan(p, integers, 1, np.maximum, maximum),
        *scan(p, whole_numbers(4, 19), 1, np.subtract, ADD.replace("addf", "subf")),
        *scan(p, whole_numbers(19, 33), 0, np.subtract, ADD.replace("addf", "subf"), True),
        *scan(p, whole_numbers(400_003), 0, np.add, ADD, exclusive=True),
        *scan(p, whole_numbers(2, 70_001, 5), 1, np.add, ADD),
        threads=4,
    )


def test_a_running_sum_does_not_drift():
    p, tenths = Program(), np.full((10**6, 2), 0.1, np.float32)
    sums = [scan(p, x, axis, np.add, ADD)[0] for axis, x in enumerate([tenths, tenths.T.copy()])]
    p.check(*sums, tolerance=2e-7)


def scatter(p, shape, axes, box, count):
    """The body is `2 * current + update`, which shows the order of updates."""
    full = (*[1] * (len(shape) - len(box)), *box)
    rng, table = np.random.default_rng(0), whole_numbers(*shape, dtype=np.int32)
    starts = np.stack([rng.integers(0, shape[a] - full[a] + 1, count) for a in axes], 1)
    updates, expected = whole_numbers(count, *box, dtype=np.int32), table.copy()
    for row, update in zip(starts, updates, strict=True):
        corner = dict(zip(axes, row, strict=True))
        place = tuple(slice(corner.get(a, 0), corner.get(a, 0) + n) for a, n in enumerate(full))
        expected[place] = 2 * expected[place] + update
    body = "%d = arith.addi %b, %b : i32\n%r = arith.addi %d, %a : i32"
    inputs = [p.argument(updates), p.argument(starts)]
    inputs[1] = p.arguments[-1] = Value(inputs[1].name, starts, inputs[1].dynamic[:1])
    head = f"dimension_map {list(axes)}"
    return ext(p, "scatter", head, inputs, [p.argument(table)], [expected], body)[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_scatters_keep_the_order_of_updates(dynamic):
    p = Program(dynamic)
    p.check(
        scatter(p, (50, 37), [0], (37,), 3000),
        scatter(p, (7, 9, 33), [1, 0], (20,), 4000),
        scatter(p, (30, 5, 70), [1], (30, 1, 70), 40),
        scatter(p, (9, 40), [0, 1], (3, 18), 2000),
        scatter(p, (100,), [0], (), 300),
        scatter(p, (4, 3), [0], (3,), 0),
        threads=3,
    )


def test_a_scatter_refuses_a_slice_that_is_partly_outside():
    p = Program()
    executable = flowir.compile(p.text(scatter(p, (9, 40), [1], (9, 18), 5)))
    updates, starts, table = (value.array for value in p.arguments)
    for wrong in (-1, 23, 2**62):
        starts[-1] = wrong
        with pytest.raises(flowir.ExecutionError, match="scatter index is out of range"):
            executable(updates, starts, table)


def top_k(p, x, count, axis, index=np.int64):
    order = np.argsort(-x.astype(np.float64), axis, kind="stable").take(range(count), axis)
    expected = np.take_along_axis(x, order, axis), order.astype(index)
    source = p.argument(x)
    test = "cmpf ogt" if x.dtype.kind == "f" else "cmpi sgt"
    body, inits = f"%r = arith.{test}, %a, %b : {source.element}", list(map(p.empty, expected))
    return ext(p, "topk", f"dimension({axis})", [source], inits, expected, body, "i1")


@pytest.mark.parametrize("cpu", ["host", "x86-64"])
def test_top_k_is_stable(cpu):
    p = Program()
    p.check(
        *top_k(p, whole_numbers(70, 5), 5, 1),
        *top_k(p, whole_numbers(100, 3, dtype=np.int64), 37, 0, np.int32),
        *top_k(p, np.round(normal(3, 1001) * 4), 9, 1),
        *top_k(p, np.round(normal(2, 600, 2) * 4), 3, 1),
        *top_k(p, np.round(normal(40_000) * 99), 40_000, 0),
        cpu=cpu,
    )


def test_top_k_of_any_length_and_count():
    p = Program(dynamic=True)
    executable = flowir.compile(p.text(*top_k(p, normal(2, 3), 2, 1)), threads=2)
    for length in [*range(70), 127, 129, 191, 700, 1500]:
        x = np.round(normal(3, length) * 9) - 30  # Below the zeros that fill a masked vector.
        for count in {0, min(length, 2), length}:
            sizes = [np.zeros((n, 0), np.int8) for n in (3, count, 3, count)]
            with flowir.runtime.checking():
                values, indices = executable(x, *sizes)
            np.testing.assert_array_equal(indices, np.argsort(-x, 1, kind="stable")[:, :count])
            np.testing.assert_array_equal(values, np.take_along_axis(x, indices, 1))
