"""Pads, concatenations and reshapes around other work cost no kernel and no memory."""

import numpy as np
import pytest
import view_programs as v
from cpu_programs import Program, ins, normal, outs, whole_numbers

from flowir.compilation import Compilation
from flowir.ir import walk
from flowir.options import CompileOptions
from flowir.support.progress import Progress


def product(p, rows, columns, depth=9):
    weights = p.constant(whole_numbers(depth, columns))
    return v.product(p, p.argument(whole_numbers(rows, depth)), weights)


def test_a_product_stores_into_a_padded_buffer():
    p = Program()
    report = p.check(v.padded(p, v.negated(p, product(p, 13, 70)), [1, 2], [3, 0], 7.0))
    assert (report["dispatches"], report["workspace_bytes"]) == (1, 0)


@pytest.mark.parametrize("axis", [0, 1])
def test_products_store_into_their_slices_of_a_concatenation(axis):
    p = Program()
    other = v.negated(p, p.argument(whole_numbers(20, 20)))
    report = p.check(v.concatenated(p, [product(p, 20, 20), other, product(p, 20, 20, 5)], axis))
    assert (report["dispatches"], report["workspace_bytes"]) == (1, 0)


@pytest.mark.parametrize("axis", [0, 1])
def test_pieces_of_dynamic_sizes(axis):
    p = Program(dynamic=True)
    parts = [v.negated(p, p.argument(whole_numbers(9, 9, seed=n))) for n in range(3)]
    p.check(v.padded(p, v.concatenated(p, parts, axis), [0, 2], [1, 1], 5.0))


def test_a_piece_does_not_keep_values_in_an_operand_that_it_overwrites():
    p = Program()
    x, scores = v.product(p, *[p.argument(whole_numbers(64, 64))] * 2), p.argument(normal(64, 32))
    weights = np.exp(scores.array) / np.exp(scores.array).sum(1, keepdims=True)
    text = f"linalg.softmax dimension(1) {ins(scores)} {outs(p.empty(weights))} -> TYPE"
    left = v.add(p, p.op(weights, text), v.sliced(p, x, np.s_[:, :32]))
    p.check(v.concatenated(p, [left, v.sliced(p, x, np.s_[:, 32:])], 1), tolerance=1e-6)


def test_windows_are_put_back_by_the_epilogue_of_a_product():
    p = Program()
    x, shape = product(p, 196, 24), [2, 2, 7, 7, 24]
    groups = "[[0, 1, 2, 3], [4]]"
    text = f"tensor.expand_shape {x.name} {groups} output_shape {shape} : {x.type} into TYPE"
    image = v.transposed(p, p.op(x.array.reshape(shape), text), 0, 2, 1, 3, 4)
    text = f"tensor.collapse_shape {image.name} {groups} : {image.type} into TYPE"
    result = v.add(p, p.op(image.array.reshape(196, 24), text), p.argument(whole_numbers(196, 24)))
    report = p.check(result)
    assert (report["dispatches"], report["workspace_bytes"]) == (1, 0)
    compilation = Compilation(p.text(result), CompileOptions(cpu="x86-64-v3"), Progress())
    compilation.run_through("kernels")
    assert len(walk(compilation.module.operation, "vector.fma")) >= 6  # A register tile's rows.


def test_a_gather_reads_through_a_transpose():
    p = Program()
    x = v.transposed(p, p.argument(whole_numbers(19, 11)), 1, 0)
    report = p.check(v.taken(p, x, p.argument(np.array([3, 0, 10, 3])), 0))
    assert (report["dispatches"], report["workspace_bytes"]) == (1, 0)


@pytest.mark.parametrize("step", [2, 3, 4, 5])
def test_strided_lanes_stay_inside_their_buffer(step):
    p = Program()
    x = p.argument(whole_numbers(3, 63 * step + 1))
    p.check(v.negated(p, v.sliced(p, x, np.s_[:, ::step])))


@pytest.mark.parametrize("seam", [32, 64, 45])
def test_a_concatenation_inside_an_expression(seam):
    p = Program()
    x = p.argument(whole_numbers(5, 128))
    halves = [v.negated(p, v.sliced(p, x, np.s_[:, seam:])), v.sliced(p, x, np.s_[:, :seam])]
    p.check(v.add(p, x, v.concatenated(p, halves, 1)))


@pytest.mark.parametrize("table", [[0, 1, 2, 3], [0, 1, 3, 2], [0, 1, -2, 3]])
def test_a_constant_table_of_indices(table):
    p = Program()
    x = p.argument(whole_numbers(5))
    body = f"""%zero = arith.constant 0 : i64
    %size = arith.constant 5 : i64
    %is_negative = arith.cmpi slt, %a, %zero : i64
    %from_end = arith.addi %a, %size : i64
    %wrapped = arith.select %is_negative, %from_end, %a : i64
    %i = arith.index_cast %wrapped : i64 to index
    %r = tensor.extract {x.name}[%i] : {x.type}"""
    p.check(p.generic(x.array[table], "i->i", [p.constant(np.array(table))], body))


@pytest.mark.parametrize("channels, groups, size", [(32, 8, 12), (30, 3, 9), (8, 8, 131)])
def test_means_of_groups_with_channels_last(channels, groups, size):
    p = Program()
    x = v.transposed(p, p.argument(whole_numbers(2, size, size, channels)), 0, 3, 1, 2)
    x = v.reshaped(p, x, 2, groups, channels // groups * size * size)
    start = p.argument(whole_numbers(2, groups))
    body = "%r = arith.addf %a, %out : f32"
    sums = p.generic(x.array.sum(2) + start.array, "ijk->ij", [x], body, start)
    body = "%r = arith.subf %a, %b : f32"
    centred = p.generic(x.array - sums.array[..., None], "ijk,ij->ijk", [x, sums], body)
    p.check(v.transposed(p, v.reshaped(p, centred, 2, channels, size, size), 0, 2, 3, 1))


def test_elements_that_are_repeated_along_the_last_axis():
    p, results = Program(), []
    for width, copies in [(37, 2), (16, 4), (9, 3)]:
        x, body = p.argument(whole_numbers(3, width)), "%r = arith.negf %a : f32"
        results.append(p.generic(-x.array[..., None].repeat(copies, 2), "ij->ijk", [x], body))
    p.check(*results)
