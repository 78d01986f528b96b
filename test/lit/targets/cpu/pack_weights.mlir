// RUN: flowir-opt %s --linalg-generalize-named-ops --cpu-pack-weights | FileCheck %s

// CHECK: affine_map<(d0, d1, d2) -> (d1 floordiv 8, d2, d1 mod 8)>
module attributes {flowir.cpu_features = "+sse2"} {
  // CHECK-LABEL: func @constant_factor
  // CHECK: arith.constant {{.*}}1, 2, 3, 4, 5, 6, 7, 8], [7, {{.*}}9, 10, 0, 0, 0, 0, 0, 0], [7, 7, 0, {{.*}} : tensor<2x2x8xi32>
  func.func @constant_factor(%x: tensor<4x2xi32>, %y: tensor<4x10xi32>) -> tensor<4x10xi32> {
    %w = arith.constant dense<[[1, 2, 3, 4, 5, 6, 7, 8, 9, 10], [7, 7, 7, 7, 7, 7, 7, 7, 7, 7]]> : tensor<2x10xi32>
    %r = linalg.matmul ins(%x, %w : tensor<4x2xi32>, tensor<2x10xi32>) outs(%y : tensor<4x10xi32>) -> tensor<4x10xi32>
    return %r : tensor<4x10xi32>
  }

  // Too narrow to fill a panel.
  // CHECK-LABEL: func @narrow_factor
  // CHECK: arith.constant {{.*}} : tensor<2x2xi32>
  func.func @narrow_factor(%x: tensor<2x2xi32>) -> tensor<2x2xi32> {
    %w = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
    %r = linalg.matmul ins(%x, %w : tensor<2x2xi32>, tensor<2x2xi32>) outs(%x : tensor<2x2xi32>) -> tensor<2x2xi32>
    return %r : tensor<2x2xi32>
  }
}
