"""The `tensor`, `scf`, `affine` and TOSA ops that the input phase rewrites, against NumPy."""

import numpy as np
import pytest
from tensor_text import check

X = np.arange(24, dtype=np.int32).reshape(4, 6)
INDICES = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(7))


@pytest.mark.parametrize("dynamic", [False, True])
def test_generate_splat_and_computed_pad(dynamic: bool) -> None:
    sizes = "%rows, %columns" if dynamic else ""
    body = f"""{INDICES}
      %rows = tensor.dim %x, %c0 : !x
      %columns = tensor.dim %x, %c1 : !x
      %r0 = tensor.generate {sizes} {{
      ^bb0(%i: index, %j: index):
        %mirrored = affine.apply affine_map<(j) -> (5 - j)>(%j)
        %v = tensor.extract %x[%i, %mirrored] : !x
        tensor.yield %v : i32
      }} : !x
      %rank = tensor.rank %x : !x
      %two = arith.index_cast %rank : index to i32
      %r1 = tensor.splat %two{f"[{sizes}]" if dynamic else ""} : !x
      %r2 = tensor.pad %x low[1, 0] high[0, 2] {{
      ^bb0(%i: index, %j: index):
        %v = arith.index_cast %j : index to i32
        tensor.yield %v : i32
      }} : !x to !r2
      %r3 = tensor.bitcast %x : !x to !r3
    """
    padded = np.tile(np.arange(8, dtype=np.int32), (5, 1))
    padded[1:, :6] = X
    check(
        body, {"x": X}, X[:, ::-1], np.full_like(X, 2), padded, X.view(np.float32), dynamic=dynamic
    )


def test_gather_and_scatter() -> None:
    columns, points = np.array([[5], [0], [2]]), np.array([[[3, 1], [0, 4]]], np.int32)
    body = """
      %r0 = tensor.gather %x[%columns] gather_dims([1]) : (!x, !columns) -> !r0
      %r1 = tensor.gather %x[%points] gather_dims([0, 1]) : (!x, !points) -> !r1
      %negative = arith.subi %zeros, %x : !x
      %r2 = tensor.scatter %r0 into %negative[%columns] scatter_dims([1]) unique
          : (!r0, !x, !columns) -> !x
      %r3 = tensor.scatter %r1 into %zeros[%points] scatter_dims([0, 1]) unique
          : (!r1, !x, !points) -> !x
    """
    by_column, by_point = -X, np.zeros_like(X)
    by_column[:, [5, 0, 2]] *= -1
    by_point[[3, 0], [1, 4]] = X[[3, 0], [1, 4]]
    inputs = {"x": X, "columns": columns, "points": points, "zeros": np.zeros_like(X)}
    check(body, inputs, X.T[[5, 0, 2], :, None], X[[3, 0], [1, 4]][None], by_column, by_point)


@pytest.mark.parametrize("shape", [(3, 8), (24, 1), (2, 3, 4), (24,)])
def test_reshape_to_a_shape_from_data(shape: tuple[int, ...]) -> None:
    body = f"""
      %sizes = tensor.cast %shape : !shape to tensor<{len(shape)}xi32>
      %r0 = tensor.reshape %x(%sizes) : (!x, tensor<{len(shape)}xi32>) -> !r0
    """
    check(body, {"x": X, "shape": np.array(shape, np.int32)}, X.reshape(shape), dynamic=True)


def test_parallel_loops() -> None:
    body = f"""{INDICES}
      %r0 = scf.forall (%i, %j) = (0, 0) to (4, 6) step (2, 3) shared_outs(%o = %x) -> !x {{
        %tile = tensor.extract_slice %o[%i, %j] [2, 3] [1, 1] : !x to tensor<2x3xi32>
        %square = arith.muli %tile, %tile : tensor<2x3xi32>
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %square into %o[%i, %j] [2, 3] [1, 1]
              : tensor<2x3xi32> into !x
        }}
      }}
      %seven = arith.constant 7 : i32
      %total = scf.parallel (%i, %j) = (%c0, %c1) to (%c4, %c6) step (%c1, %c2)
          init (%seven) -> i32 {{
        %v = tensor.extract %x[%i, %j] : !x
        scf.reduce(%v : i32) {{
        ^bb0(%a: i32, %b: i32):
          %sum = arith.addi %a, %b : i32
          scf.reduce.return %sum : i32
        }}
      }}
      %r1 = tensor.from_elements %total : tensor<i32>
      %r2 = affine.for %i = 0 to 3 iter_args(%v = %x) -> !x {{
        %twice = arith.addi %v, %v : !x
        affine.yield %twice : !x
      }}
    """
    check(body, {"x": X}, X * X, 7 + X[:, 1::2].sum(dtype=np.int32), 8 * X)


@pytest.mark.parametrize("case, factor", [(-4, 2), (1, 1), (9, 0), (3, -1)])
def test_switch_and_region_with_branches(case: int, factor: int) -> None:
    body = """
      %number = tensor.extract %case[] : !case
      %which = arith.index_cast %number : i64 to index
      %zeros = arith.constant dense<0> : !x
      %r0 = scf.index_switch %which -> !x
      case 9 { scf.yield %zeros : !x }
      case -4 {
        %twice = arith.addi %x, %x : !x
        scf.yield %twice : !x
      }
      case 1 { scf.yield %x : !x }
      default {
        %negative = arith.subi %zeros, %x : !x
        scf.yield %negative : !x
      }
      %r1 = scf.execute_region -> !x {
        %is_odd = arith.trunci %number : i64 to i1
        cf.cond_br %is_odd, ^odd, ^even
      ^odd:
        %sum = arith.addi %r0, %x : !x
        scf.yield %sum : !x
      ^even:
        scf.yield %x : !x
      }
    """
    check(body, {"x": X, "case": np.array(case)}, factor * X, (factor * (case % 2) + 1) * X)


def test_loop_branch_and_call_inside_a_body() -> None:
    prelude = """
      func.func private @square(%v: i32) -> i32 {
        %square = arith.muli %v, %v : i32
        return %square : i32
      }
    """
    body = f"""{INDICES}
      %r0 = linalg.map ins(%x : !x) outs(%x : !x) (%v: i32, %out: i32) {{
        %j = linalg.index 1 : index
        %sum = scf.for %k = %c0 to %j step %c1 iter_args(%total = %v) -> i32 {{
          %first = tensor.extract %x[%c0, %k] : !x
          %next = arith.addi %total, %first : i32
          scf.yield %next : i32
        }}
        %is_odd = arith.trunci %v : i32 to i1
        %result = scf.if %is_odd -> i32 {{
          %square = func.call @square(%sum) : (i32) -> i32
          scf.yield %square : i32
        }} else {{
          scf.yield %sum : i32
        }}
        linalg.yield %result : i32
      }}
    """
    sums = X + X[0].cumsum(dtype=np.int32) - X[0]
    check(body, {"x": X}, np.where(X % 2, sums * sums, sums), prelude=prelude)


def test_loop_that_grows_a_static_tensor() -> None:
    body = f"""{INDICES}
      %row = arith.constant dense<[1, 2]> : tensor<2xi32>
      %start = tensor.cast %row : tensor<2xi32> to !r0
      %r0 = scf.for %i = %c0 to %c3 step %c1 iter_args(%v = %start) -> !r0 {{
        %longer = tensor.concat dim(0) %v, %x : (!r0, !x) -> !r0
        scf.yield %longer : !r0
      }}
    """
    check(body, {"x": X[1]}, np.array([1, 2, *X[1], *X[1], *X[1]], np.int32), dynamic=True)


def test_tosa() -> None:
    random = np.random.default_rng(0)
    x, w, bias = (random.normal(size=s).astype(np.float32) for s in [(1, 5, 5, 2), (3, 3, 3, 2), 3])
    body = """
      %zero = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
      %conv = tosa.conv2d %x, %w, %bias, %zero, %zero {acc_type = f32,
          dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
          : (!x, !w, !bias, tensor<1xf32>, tensor<1xf32>) -> tensor<1x5x5x3xf32>
      %shape = tosa.const_shape {values = dense<[25, 3]> : tensor<2xindex>} : () -> !tosa.shape<2>
      %rows = tosa.reshape %conv, %shape : (tensor<1x5x5x3xf32>, !tosa.shape<2>) -> !r0
      %r0 = tosa.sigmoid %rows : (!r0) -> !r0
      %r1 = tosa.argmax %rows {axis = 1 : i32} : (!r0) -> !r1
      %r2 = tosa.reduce_sum %rows {axis = 0 : i32} : (!r0) -> !r2
    """
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    rows = (np.einsum("nyxchw,fhwc->nyxf", windows, w) + bias).reshape(25, 3)
    expected = 1 / (1 + np.exp(-rows)), rows.argmax(1).astype(np.int32), rows.sum(0, keepdims=True)
    check(body, {"x": x, "w": w, "bias": bias}, *expected, tolerance=1e-4)
