"""Scatters and scans, which many threads share."""

import numpy as np
import pytest
from cpu_programs import normal, whole_numbers
from cuda_programs import Program
from targets.cpu.test_scan_scatter_sort import ADD, ext, scan, scatter

import flowir


@pytest.mark.parametrize("dynamic", [False, True])
def test_scatters_apply_repeated_indices_in_order(dynamic):
    p = Program(dynamic)
    p.check(
        scatter(p, (9, 5), [0], (4,), 700),
        scatter(p, (2, 3, 7), [2, 1], (2, 2, 2), 300),
        scatter(p, (4, 9), [1, 0], (2, 7), 0 if dynamic else 1),
        arch="sm_90" if dynamic else "sm_80",
    )


def test_a_scattered_sum_has_the_bits_of_one_made_in_order():
    p, updates, places = Program(), normal(1100), whole_numbers(1100, 1, dtype=np.int32) + 3
    sums, seen = np.zeros(9, np.float32), np.zeros(9, bool)
    np.add.at(sums, places[:, 0], updates)
    np.logical_xor.at(seen, places[:, 0], updates > 0)
    cases = (updates, sums, ADD), (updates > 0, seen, "%r = arith.xori %a, %b : i1")
    results = []
    for x, expected, body in cases:
        *inputs, zeros = map(p.argument, (x, places, np.zeros_like(expected)))
        results += ext(p, "scatter", "dimension_map [0]", inputs, [zeros], [expected], body)
    p.check(*results)


@pytest.mark.parametrize("count", [1, 300])
def test_an_index_out_of_range_is_an_error_and_no_wild_store(count):
    p = Program()
    executable = p.compile(scatter(p, (5, 3), [0], (3,), count))
    for wrong in (5, -1, 2**40):
        p.inputs[1][-1] = wrong
        with pytest.raises(flowir.ExecutionError, match="scatter index is out of range"):
            executable(*p.inputs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_scans(dynamic):
    p, bytes = Program(dynamic), whole_numbers(2, 1030, 3, dtype=np.int8)
    longs = np.arange(3 * 45).reshape(3, 45) * 7 % 50 + 2**40
    kernels = p.check(
        *scan(p, whole_numbers(20011), 0, np.add, ADD),
        *scan(p, bytes, 1, np.add, "%r = arith.addi %a, %b : i8", exclusive=True),
        *scan(p, longs, 1, np.maximum, "%r = arith.maxsi %a, %b : i64"),
        *scan(
            p, normal(2, 0 if dynamic else 64) > 0, 1, np.not_equal, "%r = arith.xori %a, %b : i1"
        ),
        *scan(p, whole_numbers(2, 9, 5), 1, np.subtract, ADD.replace("addf", "subf"), True),
        arch="sm_80" if dynamic else "sm_90",
    )
    assert sum("shfl.sync" in ptx for ptx in kernels) == (8 if dynamic else 6)
