// RUN: flowir-opt %s --feed-in-pieces="budget=64" | FileCheck %s

// CHECK-LABEL: func.func @main
// CHECK: %[[LENGTH:.*]] = arith.constant 8 : index
// CHECK: scf.for %[[AT:.*]] = %{{.*}} step %[[LENGTH]] iter_args(%[[TOTAL:.*]] = %arg1)
// CHECK: %[[PIECE:.*]] = tensor.extract_slice %arg0[%[[AT]]]
// CHECK: %[[POWERS:.*]] = flow.dispatch @exp(%[[PIECE]])
// CHECK: flow.dispatch @sum(%[[POWERS]], %[[TOTAL]])
ml_program.global public mutable @total : tensor<f32>
flow.executable @exp(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.exp ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  flow.return %y : tensor<?xf32>
}
flow.executable @sum(%x: tensor<?xf32>, %start: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<?xf32>) outs(%start : tensor<f32>) dimensions = [0]
  flow.return %y : tensor<f32>
}
func.func @main(%x: tensor<?xf32>, %total: tensor<f32> {flowir.state = @total})
    -> (tensor<f32> {flowir.state = @total}) attributes {flowir.pieces = array<i64: 0, 0>} {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %powers = flow.dispatch @exp(%x) : (tensor<?xf32>) -> tensor<?xf32> dims(%n)
  %new = flow.dispatch @sum(%powers, %total) : (tensor<?xf32>, tensor<f32>) -> tensor<f32>
  return %new : tensor<f32>
}
