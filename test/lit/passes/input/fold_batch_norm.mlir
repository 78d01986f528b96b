// RUN: flowir-opt %s --linalg-generalize-named-ops --input-fold-constants --input-inline-inputs --input-fold-batch-norm --flowir-simplify | FileCheck %s

!t = tensor<2x2xf32>
#both = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#by_column = {indexing_maps = [#both, #column, #column, #both], iterator_types = ["parallel", "parallel"]}
#by_row = {indexing_maps = [#both, #row, #both], iterator_types = ["parallel", "parallel"]}

// (x w - [1, 2]) * [2, 4]
// CHECK-LABEL: @folds
// CHECK-DAG: %[[W:.*]] = arith.constant dense<{{\[}}[2.0{{0*}}e+00, 8.0{{0*}}e+00], [6.0{{0*}}e+00, 1.6{{0*}}e+01]]>
// CHECK-DAG: %[[B:.*]] = arith.constant dense<[-2.0{{0*}}e+00, -8.0{{0*}}e+00]>
// CHECK: %[[P:.*]] = linalg.generic {{.*}} ins(%arg0, %[[W]] :
// CHECK: linalg.generic {{.*}} ins(%[[P]], %[[B]] :
// CHECK-NOT: arith.mulf
func.func @folds(%x: !t) -> !t {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  %mean = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %scale = arith.constant dense<[2.0, 4.0]> : tensor<2xf32>
  %zero = arith.constant dense<0.0> : !t
  %p = linalg.matmul ins(%x, %w : !t, !t) outs(%zero : !t) -> !t
  %r = linalg.generic #by_column ins(%p, %mean, %scale : !t, tensor<2xf32>, tensor<2xf32>) outs(%x : !t) {
  ^bb0(%v: f32, %m: f32, %s: f32, %out: f32):
    %centred = arith.subf %v, %m : f32
    %scaled = arith.mulf %centred, %s : f32
    linalg.yield %scaled : f32
  } -> !t
  return %r : !t
}

// The weights have no dimension that goes with the rows.
// CHECK-LABEL: @scale_along_rows
// CHECK: arith.divf
func.func @scale_along_rows(%x: !t) -> !t {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  %scale = arith.constant dense<[2.0, 4.0]> : tensor<2xf32>
  %zero = arith.constant dense<0.0> : !t
  %p = linalg.matmul ins(%x, %w : !t, !t) outs(%zero : !t) -> !t
  %r = linalg.generic #by_row ins(%p, %scale : !t, tensor<2xf32>) outs(%x : !t) {
  ^bb0(%v: f32, %s: f32, %out: f32):
    %scaled = arith.divf %v, %s : f32
    linalg.yield %scaled : f32
  } -> !t
  return %r : !t
}

// CHECK-LABEL: @product_is_also_returned
// CHECK: arith.divf
func.func @product_is_also_returned(%x: !t) -> (!t, !t) {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  %two = arith.constant dense<2.0> : !t
  %zero = arith.constant dense<0.0> : !t
  %p = linalg.matmul ins(%x, %w : !t, !t) outs(%zero : !t) -> !t
  %r = linalg.div ins(%p, %two : !t, !t) outs(%x : !t) -> !t
  return %p, %r : !t, !t
}

// CHECK-LABEL: @weights_would_overflow
// CHECK: arith.divf
func.func @weights_would_overflow(%x: !t) -> !t {
  %w = arith.constant dense<[[1.0e30, 2.0], [3.0, 4.0]]> : !t
  %tiny = arith.constant dense<1.0e-30> : !t
  %zero = arith.constant dense<0.0> : !t
  %p = linalg.matmul ins(%x, %w : !t, !t) outs(%zero : !t) -> !t
  %r = linalg.div ins(%p, %tiny : !t, !t) outs(%x : !t) -> !t
  return %r : !t
}
