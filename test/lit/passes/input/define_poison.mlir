// RUN: flowir-opt %s --input-define-poison | FileCheck %s

// CHECK-LABEL: @poison
// CHECK-DAG: %[[ZERO:.*]] = arith.constant 0 : i32
// CHECK-DAG: %[[EMPTY:.*]] = tensor.empty()
// CHECK: return %[[ZERO]], %[[EMPTY]]
func.func @poison() -> (i32, tensor<4xf32>) {
  %scalar = ub.poison : i32
  %tensor = ub.poison : tensor<4xf32>
  return %scalar, %tensor : i32, tensor<4xf32>
}
