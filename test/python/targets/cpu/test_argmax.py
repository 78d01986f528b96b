"""Bodies that look alike differ on ties, NaN and signed zeros. Each keeps its own meaning."""

import operator

import numpy as np
import pytest
from cpu_programs import Program, Value, ins, outs, whole_numbers

import flowir

COMPARE = {
    "ogt": operator.gt,
    "oge": operator.ge,
    "olt": operator.lt,
    "ugt": lambda x, best: not x <= best,
}
KEEP = {
    "select": lambda wins, x, best: x if wins else best,
    "maximumf": lambda wins, x, best: max(x, best, key=lambda v: (v != v, v, not np.signbit(v))),
    "maxnumf": lambda wins, x, best: best if x != x else x if best != best else max(x, best),
}
BODIES = [(p, "select") for p in COMPARE] + [("ogt", "maximumf"), ("oge", "maxnumf")]


def search(p, x, predicate, keep, with_value=True):
    """The program's results, with what a plain loop makes of the same body."""
    start = np.inf if predicate == "olt" else -np.inf
    values, indices = np.empty(len(x.array), np.float32), np.empty(len(x.array), np.int32)
    for number, row in enumerate(x.array.tolist()):
        best, at = start, -1
        for position, element in enumerate(row):
            wins = COMPARE[predicate](element, best)
            best, at = KEEP[keep](wins, element, best), position if wins else at
        values[number], indices[number] = best, at
    inits = p.filled(values, hex(np.float32(start).view(np.uint32))), p.filled(indices, "-1")
    p.lines.append(f"""%found:2 = linalg.generic {{
        indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
                         affine_map<(i, j) -> (i)>],
        iterator_types = ["parallel", "reduction"]}} {ins(x)} {outs(*inits)} {{
      ^bb0(%x: f32, %best: f32, %at: i32):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i32
        %wins = arith.cmpf {predicate}, %x, %best : f32
        %kept = arith.{keep} {"%wins, " * (keep == "select")}%x, %best : f32
        %next = arith.select %wins, %here, %at : i32
        linalg.yield %kept, %next : f32, i32
      }} -> ({inits[0].type}, {inits[1].type})""")
    results = [
        p.op(array, f"tensor.cast %found#{n} : TYPE to TYPE")
        for n, array in enumerate((values, indices))
    ]
    return results if with_value else results[1:]


def awkward_rows(length):
    rows = np.tile(whole_numbers(1, length), (7, 1))
    rows[1] = -np.inf
    rows[2] = np.where(rows[2] > 0, 0.0, -0.0)
    rows[3, length // 2] = np.nan
    rows[4, 0] = rows[5, -1] = np.nan
    rows[6, length // 3] = 9
    return rows


@pytest.mark.parametrize("predicate, keep", BODIES)
def test_rows_in_lanes(predicate, keep):
    p = Program()
    p.check(*search(p, p.argument(np.tile(awkward_rows(21), (3, 1))), predicate, keep))


@pytest.mark.parametrize("predicate, keep", BODIES)
def test_one_long_row_in_segments(predicate, keep):
    executable = None
    for row in awkward_rows(4111):
        p = Program()
        expected = search(p, p.argument(row[None]), predicate, keep)
        executable = executable or flowir.compile(p.text(*expected), threads=2)
        value, index = executable(row[None])
        np.testing.assert_array_equal(value, expected[0].array)
        np.testing.assert_array_equal(index, expected[1].array)
        if keep != "maxnumf" and value == 0:
            assert np.signbit(value) == np.signbit(expected[0].array)


@pytest.mark.parametrize("with_value", [False, True])
def test_a_few_long_rows_of_a_dynamic_length(with_value):
    p = Program()
    x = p.argument(awkward_rows(4111)[[0, 2, 6]])
    p.arguments[-1] = x = Value(x.name, x.array, dynamic=(1,))
    p.check(*search(p, x, "oge", "select", with_value))


@pytest.mark.parametrize("rows, columns", [(1, 4096), (13, 5003)])
def test_a_wide_product_is_never_stored(rows, columns):
    p = Program()
    a, b = p.argument(whole_numbers(rows, 6)), p.constant(whole_numbers(6, columns))
    logits = p.named(a.array @ b.array, "matmul", [a, b])
    report = p.check(*search(p, logits, "ogt", "maximumf", with_value=False))
    assert report["dispatches"] == 1
    assert report["workspace_bytes"] < logits.array.nbytes / 3
