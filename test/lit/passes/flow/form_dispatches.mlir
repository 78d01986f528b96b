// RUN: flowir-opt %s --split-input-file --flow-form-dispatches | FileCheck %s

// A product takes its fill and its elementwise consumer along. The next product does not join.
// CHECK-LABEL: func @epilogue
// CHECK: %[[HIDDEN:.*]] = flow.dispatch_region
// CHECK: arith.mulf
// CHECK: math.tanh
// CHECK: flow.return
// CHECK: flow.dispatch_region(%{{.*}} = %[[HIDDEN]]
// CHECK: arith.mulf
// CHECK: flow.return
// CHECK-NOT: flow.dispatch_region
!t = tensor<8x8xf32>
func.func @epilogue(%x: !t, %w: !t) -> !t {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !t
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %first = linalg.matmul ins(%x, %w : !t, !t) outs(%zeros : !t) -> !t
  %hidden = linalg.tanh ins(%first : !t) outs(%empty : !t) -> !t
  %second = linalg.matmul ins(%hidden, %w : !t, !t) outs(%zeros : !t) -> !t
  return %second : !t
}

// -----

// A reduction shares a dispatch with the ops on its rows. The result's size is known before.
// CHECK-LABEL: func @rows
// CHECK: %[[ROWS:.*]] = tensor.dim %arg0
// CHECK: flow.dispatch_region
// CHECK-SAME: %[[ROWS]]
// CHECK: math.exp
// CHECK: arith.addf
// CHECK: arith.divf
// CHECK: flow.return
// CHECK-NOT: flow.dispatch_region
!t = tensor<?x8xf32>
func.func @rows(%x: !t, %start: tensor<?xf32>) -> !t {
  %weights = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %sums = linalg.reduce { arith.addf } ins(%weights : !t) outs(%start : tensor<?xf32>) dimensions = [1]
  %spread = linalg.broadcast ins(%sums : tensor<?xf32>) outs(%x : !t) dimensions = [1]
  %shares = linalg.div ins(%weights, %spread : !t, !t) outs(%x : !t) -> !t
  return %shares : !t
}

// -----

// Work that two dispatches need is done once, and work outside a loop stays outside.
// CHECK-LABEL: func @shared
// CHECK: flow.dispatch_region
// CHECK: math.exp
// CHECK: scf.for
// CHECK-NOT: math.exp
!t = tensor<8xf32>
func.func @shared(%x: !t, %trips: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %step = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %end = scf.for %i = %c0 to %trips step %c1 iter_args(%sum = %x) -> !t {
    %next = linalg.add ins(%sum, %step : !t, !t) outs(%sum : !t) -> !t
    scf.yield %next : !t
  }
  return %end : !t
}

// -----

// A reshape of a result is left to the host, for which it is free.
// CHECK-LABEL: func @view
// CHECK: flow.return
// CHECK: tensor.collapse_shape
func.func @view(%x: tensor<2x4xf32>) -> tensor<8xf32> {
  %y = linalg.exp ins(%x : tensor<2x4xf32>) outs(%x : tensor<2x4xf32>) -> tensor<2x4xf32>
  %flat = tensor.collapse_shape %y [[0, 1]] : tensor<2x4xf32> into tensor<8xf32>
  return %flat : tensor<8xf32>
}
