"""Shapes that do not agree and indices out of range are errors, and the executable still works."""

import numpy as np
import pytest
from tensor_text import function

import flowir

VECTOR = "tensor<?xf32>"
X = np.arange(8, dtype=np.float32)
HUGE = 2**63 - 1


def compiled(body: str, result: str = VECTOR, **arguments: str) -> flowir.Executable:
    return flowir.compile(function(body, arguments, [result]), threads=2)


def refuses(executable: flowir.Executable, message: str, *calls: tuple[object, ...]) -> None:
    for arguments in calls:
        with pytest.raises(flowir.ExecutionError, match=message):
            executable(*arguments)


def test_dimensions_must_agree() -> None:
    add = compiled("%r0 = arith.addf %a, %b : !a", a=VECTOR, b=VECTOR)
    refuses(add, "shapes do not agree", (X, X[:7]), (X[:1], X), (X[:0], X))
    np.testing.assert_array_equal(add(X, X), 2 * X)


def test_cast_to_a_static_shape() -> None:
    body = "%negative = arith.negf %a : !a\n%r0 = tensor.cast %negative : !a to !r0"
    cast = compiled(body, "tensor<8xf32>", a=VECTOR)
    refuses(cast, "must be 8|number of elements", (X[:7],), (np.tile(X, 2),))
    np.testing.assert_array_equal(cast(X), -X)


def test_window_must_fit() -> None:
    body = "%r0 = linalg.conv_1d ins(%x, %w : !x, !w) outs(%y : !y) -> !y"
    convolve = compiled(body, x=VECTOR, w=VECTOR, y=VECTOR)
    refuses(convolve, "too small", (X, X[:3], X[:7]), (X[:0], X[:1], X[:1]))
    np.testing.assert_array_equal(convolve(X, X[:3], X[:6]), X[:6] + np.correlate(X, X[:3]))
    np.testing.assert_array_equal(convolve(X[:0], X[:0], X), X)


def test_map_with_a_division() -> None:
    body = """
      %r0 = linalg.generic {iterator_types = ["parallel"],
          indexing_maps = [affine_map<(i) -> (i floordiv 2 + i mod 3)>, affine_map<(i) -> (i)>]}
          ins(%x : !x) outs(%y : !y) {
      ^bb0(%v: f32, %out: f32):
        linalg.yield %v : f32
      } -> !y
    """
    read = compiled(body, x=VECTOR, y=VECTOR)
    refuses(read, "too small", (X[:4], X[:7]))  # The last index, 3, is not the largest.
    np.testing.assert_array_equal(read(X[:5], X[:7]), [i // 2 + i % 3 for i in range(7)])


def test_slice_from_data() -> None:
    body = "%r0 = tensor.extract_slice %x[%at] [%n] [%step] : !x to !x"
    cut = compiled(body, x=VECTOR, at="index", n="index", step="index")
    bad = [
        (-1, 1, 1),
        (8, 1, 1),
        (6, 3, 1),
        (0, -1, 1),
        (0, 5, 2),
        (2, 4, -1),
        (1, HUGE, 2),
        (1, 3, HUGE),
    ]
    # The result is allocated first, so a bad size is found there.
    refuses(cut, "out of range|negative size|out of memory", *((X, *numbers) for numbers in bad))
    for at, n, step in [(8, 0, 1), (1, 4, 2), (7, 3, -3), (3, 1, HUGE)]:
        np.testing.assert_array_equal(cut(X, at, n, step), X[at::step][:n])


def test_insert_slice_and_element_from_data() -> None:
    body = """
      %v = tensor.extract %part[%i] : !x
      %y = tensor.insert %v into %x[%j] : !x
      %r0 = tensor.insert_slice %part into %y[%at] [%n] [1] : !x into !x
    """
    put = compiled(body, x=VECTOR, part=VECTOR, i="index", j="index", at="index", n="index")
    bad = [(2, 0, 0, 2), (-1, 0, 0, 2), (0, 8, 0, 2), (0, 0, 7, 2), (0, 0, HUGE, 2)]
    refuses(put, "out of range", *((X, X[:2], *numbers) for numbers in bad))
    refuses(put, "does not have the slice's sizes", (X, X[:2], 0, 0, 0, 3))
    np.testing.assert_array_equal(put(X, X[:2], 1, 7, 3, 2), [0, 1, 2, 0, 1, 5, 6, 1])


def test_sizes_from_data() -> None:
    body = "%one = arith.constant 1.0 : f32\n%r0 = tensor.splat %one[%m, %n] : !r0"
    ones = compiled(body, "tensor<?x?xf32>", m="index", n="index")
    refuses(ones, "negative", (-1, 1), (-2, -2))
    refuses(ones, r"more than 2\^48|out of memory", (2**32, 2**32), (2**62, 1))
    np.testing.assert_array_equal(ones(2, 3), np.ones((2, 3)))


def test_reshape_keeps_the_element_count() -> None:
    body = "%r0 = tensor.reshape %x(%shape) : (!x, !shape) -> !r0"
    reshape = compiled(body, "tensor<?x?xf32>", x=VECTOR, shape="tensor<2xi64>")
    refuses(reshape, "number of elements", (X, np.array([3, 3])))
    refuses(reshape, "negative", (X, np.array([-2, -4])))
    refuses(reshape, r"2\^48", (X, np.array([2**62 + 2, 4])))  # Wraps around to 8.
    np.testing.assert_array_equal(reshape(X, np.array([2, 4])), X.reshape(2, 4))


@pytest.mark.parametrize("op", ["gather %x", "scatter %x into %x"])
def test_gather_and_scatter_indices(op: str) -> None:
    kind = op.split()[0]
    types = "(!x, !at)" if kind == "gather" else "unique : (!x, !x, !at)"
    body = f"%r0 = tensor.{op}[%at] {kind}_dims([0]) {': ' * (kind == 'gather')}{types} -> !x"
    move = compiled(body, "tensor<2xf32>", x="tensor<2xf32>", at="tensor<2x1xi64>")
    refuses(move, "range|bounds", *((X[:2], np.array([[0], [at]])) for at in (2, -1, HUGE, -HUGE)))
    np.testing.assert_array_equal(move(X[:2], np.array([[1], [0]])), [1, 0])


def test_integer_division() -> None:
    type = "tensor<2xi32>"
    body = """
      %rest = arith.remsi %a, %b : !a
      %q = arith.divsi %a, %c : !a
      %r0 = arith.addi %q, %rest : !a"""
    divide = compiled(body, type, a=type, b=type, c=type)
    a, zero, minus, two = (np.array([7, n], np.int32) for n in (-(2**31), 0, -1, 2))
    refuses(divide, "division by zero", (a, zero, two), (a, two, zero))
    refuses(divide, "overflows", (a, two, minus))
    np.testing.assert_array_equal(divide(a, minus, two), [1, -(2**30)])
