// RUN: flowir-opt %s --linalg-generalize-named-ops --input-keep-quantized | FileCheck %s
// RUN: flowir-opt %s --linalg-generalize-named-ops --input-keep-quantized="signed=true" | FileCheck %s --check-prefix=SIGNED

// The zero point 3 times the columns' sums, 4 and 6, is taken from the sums of bytes.
// CHECK-LABEL: func @main
// CHECK-DAG: arith.constant dense<[12, 18]> : tensor<2xi32>
// CHECK-DAG: arith.constant 1.250000e-01 : f32
// CHECK: ins(%arg0, %{{.*}} : tensor<5x2xi8>, tensor<2x2xi8>) outs({{.*}} : tensor<5x2xi32>)
// CHECK: arith.extui
// CHECK: arith.extsi
// CHECK: arith.subi
// CHECK: arith.sitofp

// As signed bytes, the activations have the zero point -125.
// SIGNED: arith.constant dense<[-500, -750]> : tensor<2xi32>
// SIGNED: arith.xori
// SIGNED-NOT: arith.extui
#id = affine_map<(i, j) -> (i, j)>
func.func @main(%x: tensor<5x2xi8>) -> tensor<5x2xf32> {
  %w = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %three = arith.constant 3 : i32
  %half = arith.constant 0.5 : f32
  %quarter = arith.constant 0.25 : f32
  %zeros = arith.constant dense<0.0> : tensor<5x2xf32>
  %a = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<5x2xi8>) outs(%zeros : tensor<5x2xf32>) {
  ^bb0(%in: i8, %out: f32):
    %0 = arith.extui %in : i8 to i32
    %1 = arith.subi %0, %three : i32
    %2 = arith.sitofp %1 : i32 to f32
    %3 = arith.mulf %2, %half : f32
    linalg.yield %3 : f32
  } -> tensor<5x2xf32>
  %empty = tensor.empty() : tensor<2x2xf32>
  %b = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%w : tensor<2x2xi8>) outs(%empty : tensor<2x2xf32>) {
  ^bb0(%in: i8, %out: f32):
    %0 = arith.sitofp %in : i8 to f32
    %1 = arith.mulf %0, %quarter : f32
    linalg.yield %1 : f32
  } -> tensor<2x2xf32>
  %y = linalg.matmul ins(%a, %b : tensor<5x2xf32>, tensor<2x2xf32>) outs(%zeros : tensor<5x2xf32>) -> tensor<5x2xf32>
  return %y : tensor<5x2xf32>
}
