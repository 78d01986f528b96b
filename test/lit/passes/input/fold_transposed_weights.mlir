// RUN: flowir-opt %s --input-normalize --input-fold-constants=small=4 | FileCheck %s

// A product reads a large weight where it lies, so that it is copied only once, to be packed.
// CHECK:       #[[TRANSPOSED:.*]] = affine_map<(d0, d1, d2) -> (d1, d2)>
// CHECK-LABEL: func @only_a_product
// CHECK:         %[[W:.*]] = arith.constant dense<{{.*}}> : tensor<2x3xf32>
// CHECK-NOT:     arith.constant
// CHECK:         linalg.generic {indexing_maps = [#{{.*}}, #[[TRANSPOSED]], #
// CHECK-SAME:      ins(%{{.*}}, %[[W]] :
func.func @only_a_product(%x: tensor<4x3xf32>, %y: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %e = tensor.empty() : tensor<3x2xf32>
  %t = linalg.transpose ins(%w : tensor<2x3xf32>) outs(%e : tensor<3x2xf32>) permutation = [1, 0]
  %r = linalg.matmul ins(%x, %t : tensor<4x3xf32>, tensor<3x2xf32>) outs(%y : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}

// CHECK-LABEL: func @another_reader
// CHECK:         arith.constant dense<{{.*}}> : tensor<3x2xf32>
func.func @another_reader(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %t = linalg.transpose ins(%w : tensor<2x3xf32>) outs(%x : tensor<3x2xf32>) permutation = [1, 0]
  %r = linalg.add ins(%x, %t : tensor<3x2xf32>, tensor<3x2xf32>) outs(%x : tensor<3x2xf32>) -> tensor<3x2xf32>
  return %r : tensor<3x2xf32>
}
