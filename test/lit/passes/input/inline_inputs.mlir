// RUN: flowir-opt %s --linalg-generalize-named-ops --input-inline-inputs --flowir-simplify | FileCheck %s

!t = tensor<?x2x2xf32>

// CHECK-LABEL: @broadcast_weights
// CHECK-NEXT: %[[W:.*]] = arith.constant
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %[[W]] : tensor<?x2x2xf32>, tensor<2x2xf32>)
func.func @broadcast_weights(%x: !t, %y: !t) -> !t {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %each = linalg.broadcast ins(%w : tensor<2x2xf32>) outs(%x : !t) dimensions = [0]
  %r = linalg.batch_matmul ins(%x, %each : !t, !t) outs(%y : !t) -> !t
  return %r : !t
}

// CHECK-LABEL: @filled_input
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0 : tensor<?x2x2xf32>)
// CHECK: arith.addf %{{.*}}, %arg1
func.func @filled_input(%x: !t, %number: f32) -> !t {
  %filled = linalg.fill ins(%number : f32) outs(%x : !t) -> !t
  %r = linalg.add ins(%x, %filled : !t, !t) outs(%x : !t) -> !t
  return %r : !t
}

// The window is not read, but it sizes a loop.
// CHECK-LABEL: @window_stays
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 :
func.func @window_stays(%x: tensor<1x4x1xf32>, %window: tensor<3xf32>, %y: tensor<1x2x1xf32>) -> tensor<1x2x1xf32> {
  %r = linalg.pooling_nwc_sum ins(%x, %window : tensor<1x4x1xf32>, tensor<3xf32>) outs(%y : tensor<1x2x1xf32>) -> tensor<1x2x1xf32>
  return %r : tensor<1x2x1xf32>
}
