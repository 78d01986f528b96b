// RUN: flowir-opt %s --toy-lower --explain --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @floats
// CHECK: linalg.generic
// CHECK: arith.select
// CHECK-NOT: toy.leaky_relu
// CHECK: return
func.func @floats(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = "toy.leaky_relu"(%x) {slope = 0.25} : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @integers(%x: tensor<4xi32>) -> tensor<4xi32> {
  // expected-remark @below {{its elements are i32, not floats}}
  %y = "toy.leaky_relu"(%x) {slope = 0.25} : (tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}

// -----

func.func @another_type(%x: tensor<4xf32>) -> tensor<5xf32> {
  // expected-error @below {{expected 'tensor<4xf32>' but got 'tensor<5xf32>'}}
  %y = "toy.leaky_relu"(%x) {slope = 0.25} : (tensor<4xf32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}
