// RUN: flowir-opt %s --cpu-pack-weights --flow-pack-bits | FileCheck %s

// CHECK: affine_map<(d0, d1, d2) -> (d1 floordiv 4, d2 floordiv 4, d1 mod 4, d2 mod 4)>
module attributes {flowir.cpu_features = "+neon,+dotprod", flowir.triple = "aarch64"} {
  // Four neighbours along the depth stay together, and zeros fill the last step.
  // CHECK-LABEL: func @bytes
  // CHECK: arith.constant {{.*}}[1, 2, 3, 4], [6, 7, 8, 9], {{.*}}[5, 0, 0, 0], [10, 0, 0, 0], {{.*}} : tensor<1x2x4x4xi8>
  // CHECK: flowir.packed = array<i64: 1, 4, 4>
  func.func @bytes(%x: tensor<2x5xi8>, %y: tensor<2x3xi32>) -> tensor<2x3xi32> {
    %w = arith.constant dense<[[1, 2, 3, 4, 5], [6, 7, 8, 9, 10], [0, 0, 0, 0, 0]]> : tensor<3x5xi8>
    %r = linalg.generic {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%x, %w : tensor<2x5xi8>, tensor<3x5xi8>) outs(%y : tensor<2x3xi32>) {
    ^bb0(%a: i8, %b: i8, %sum: i32):
      %0 = arith.extsi %a : i8 to i32
      %1 = arith.extsi %b : i8 to i32
      %2 = arith.muli %0, %1 : i32
      %3 = arith.addi %sum, %2 : i32
      linalg.yield %3 : i32
    } -> tensor<2x3xi32>
    return %r : tensor<2x3xi32>
  }

  // CHECK-LABEL: func @nibbles
  // CHECK: arith.constant dense<[33, 15]> : tensor<2xi8>
  // CHECK: arith.trunci {{.*}} : i8 to i4
  func.func @nibbles() -> tensor<3xi4> {
    %w = arith.constant dense<[1, 2, -1]> : tensor<3xi4>
    return %w : tensor<3xi4>
  }
}
