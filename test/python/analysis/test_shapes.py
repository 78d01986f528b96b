"""The table of result shapes, worked out in plain integers, agrees with NumPy."""

import numpy as np
import pytest
from mlir import ir

from flowir.analysis.shapes import result_shape, result_size
from flowir.ir import new_context, walk

X, Y, ROW = np.zeros((6, 4, 10)), np.zeros((6, 7, 10)), np.zeros((6, 10))
T, M = "tensor<?x4x?xf32>", "memref<?x4x?xf32>"
STRIDED = "strided<[?, ?], offset: ?>"
ARGUMENTS = {
    f"%x: {T}": X,
    f"%same: {T}": X,
    "%y: tensor<?x?x?xf32>": Y,
    "%row: tensor<?x?xf32>": ROW,
    "%positions: tensor<?x?xi64>": ROW,
    "%tiles: tensor<?x4x?x2xf32>": X.reshape(6, 4, 5, 2),
    f"%buffer: {M}": X,
    "%bytes: memref<?xi8>": np.zeros(960),
    "%unranked: tensor<*xf32>": None,
    "%two: index": 2,
    "%five: index": 5,
    "%f: f32": None,
    "%flag: i1": None,
}

CASES = {
    f"tensor.empty(%two, %five) : {T}": [np.empty((2, 4, 5))],
    f"memref.alloc(%five, %two) : {M}": [np.empty((5, 4, 2))],
    f"memref.view %bytes[%two][%five, %two] : memref<?xi8> to {M}": [np.empty((5, 4, 2))],
    f"tensor.cast %x : {T} to tensor<?x?x10xf32>": [X],
    f"bufferization.to_tensor %buffer : {M} to {T}": [X],
    f"tensor.insert %f into %x[%two, %two, %two] : {T}": [X],
    f"tensor.insert_slice %row into %x[0, 1, 0] [%two, 1, %five] [1, 1, 1]"
    f" : tensor<?x?xf32> into {T}": [X],
    f"tensor.extract_slice %x[0, 1, 0] [%two, 1, %five] [1, 1, 2] : {T} to tensor<?x?xf32>": [
        X[:2, 1, ::2]
    ],
    f"tensor.extract_slice %x[0, 0, 0] [1, 1, %five] [1, 1, 1] : {T} to tensor<1x?xf32>": [
        X[0, :1, :5]
    ],
    f"memref.subview %buffer[%two, 0, 0] [1, 3, %five] [1, 1, %two]"
    f" : {M} to memref<3x?xf32, {STRIDED}>": [X[2, :3, ::2]],
    f"memref.reinterpret_cast %buffer to offset: [%two], sizes: [3, %five], strides: [%five, %two]"
    f" : {M} to memref<3x?xf32, {STRIDED}>": [np.empty((3, 5))],
    f"tensor.collapse_shape %x [[0], [1, 2]] : {T} into tensor<?x?xf32>": [X.reshape(6, -1)],
    f"memref.collapse_shape %buffer [[0, 1, 2]] : {M} into memref<?xf32>": [X.ravel()],
    "tensor.expand_shape %row [[0, 1], [2, 3]] output_shape [3, %two, %five, 2]"
    " : tensor<?x?xf32> into tensor<3x?x?x2xf32>": [ROW.reshape(3, -1, 5, 2)],
    f"memref.transpose %buffer (i, j, k) -> (k, i, j)"
    f" : {M} to memref<?x?x4xf32, strided<[1, ?, ?]>>": [X.transpose(2, 0, 1)],
    "tensor.pad %row low[1, %two] high[%five, 0] { ^bb0(%i: index, %j: index):"
    " tensor.yield %f : f32 } : tensor<?x?xf32> to tensor<?x?xf32>": [
        np.pad(ROW, [(1, 5), (2, 0)])
    ],
    f"tensor.concat dim(1) %x, %y, %x : ({T}, tensor<?x?x?xf32>, {T}) -> tensor<?x?x?xf32>": [
        np.concatenate([X, Y, X], 1)
    ],
    f"arith.addf %x, %same : {T}": [X + X],
    f"math.exp %x : {T}": [np.exp(X)],
    f"linalg.reduce {{ arith.addf }} ins(%x : {T}) outs(%row : tensor<?x?xf32>) dimensions = [1]": [
        X.sum(1)
    ],
    f"linalg.pack %x padding_value(%f : f32) inner_dims_pos = [2] inner_tiles = [2] into %tiles"
    f" : {T} -> tensor<?x4x?x2xf32>": [X.reshape(6, 4, -1, 2)],
    f"linalg_ext.arg_compare dimension(1) ins(%x : {T})"
    " outs(%row, %positions : tensor<?x?xf32>, tensor<?x?xi64>) { ^bb0(%a: f32, %b: f32):"
    " linalg_ext.yield %a, %flag : f32, i1 } -> tensor<?x?xi64>": [X.argmax(1)],
    f"linalg_ext.scan dimension(1) ins(%x : {T}) outs(%same, %row : {T}, tensor<?x?xf32>)"
    f" {{ ^bb0(%a: f32, %b: f32): linalg_ext.yield %a : f32 }} -> {T}, tensor<?x?xf32>": [
        X.cumsum(1),
        X.sum(1),
    ],
    "flow.dispatch_region(%a = %two : index, %b = %five : index)"
    f" -> (tensor<?xf32>, {T}) dims(%two, %five, %two) {{"
    f" %c = tensor.empty(%a) : tensor<?xf32> %d = tensor.empty(%b, %a) : {T}"
    f" flow.return %c, %d : tensor<?xf32>, {T} }}": [np.empty(2), np.empty((5, 4, 2))],
}


@pytest.fixture(autouse=True, scope="module")
def context():
    with new_context():
        yield


class Example:
    """One op on the arguments above, which notes each size that it is asked for."""

    def __init__(self, text):
        self.module = ir.Module.parse(f"func.func @f({', '.join(ARGUMENTS)}) {{ {text} return }}")
        block = walk(self.module.operation, "func.func")[0].regions[0].blocks[0]
        self.results = list(block.operations[0].results)
        self.values = dict(zip(block.arguments, ARGUMENTS.values(), strict=True))
        self.asked = []

    def dim(self, value, axis):
        self.asked.append(axis)
        return self.values[value].shape[axis]

    def scalar(self, value):
        return value if isinstance(value, int) else self.values[value]


@pytest.mark.parametrize("text", CASES, ids=lambda text: text.replace("(", " ").split()[0])
def test_shapes_are_those_of_numpy(text):
    example = Example(text)
    for result, array in zip(example.results, CASES[text], strict=True):
        assert result_shape(result, example.dim, example.scalar) == list(array.shape)
        for axis, size in enumerate(array.shape):
            assert result_size(result, axis, example.dim, example.scalar) == size


@pytest.mark.parametrize(
    "text",
    [
        f"arith.select %flag, %x, %same : {T}",
        f"tensor.cast %unranked : tensor<*xf32> to {T}",
        f"tensor.cast %x : {T} to tensor<*xf32>",
        f"builtin.unrealized_conversion_cast %x : {T} to tensor<?xf32>",
        "arith.addi %two, %five : index",
    ],
)
def test_a_shape_that_does_not_follow_from_operands_is_not_guessed(text):
    example = Example(text)
    assert result_shape(example.results[0], example.dim, example.scalar) is None


def test_one_size_asks_only_for_its_own_axes_and_uses_the_given_arithmetic():
    example = Example(f"tensor.collapse_shape %x [[0], [1, 2]] : {T} into tensor<?x?xf32>")
    size = result_size(
        example.results[0], 1, example.dim, example.scalar, multiply=lambda a, b: f"{a} * {b}"
    )
    assert (size, example.asked) == ("4 * 10", [1, 2])
