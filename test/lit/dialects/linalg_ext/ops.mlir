// RUN: flowir-opt %s | flowir-opt | FileCheck %s
// RUN: flowir-opt %s --linalg-ext-decompose | FileCheck %s --check-prefix=GENERIC

!t = tensor<?x4x8xf32>

// CHECK-LABEL: @attention
// CHECK: linalg_ext.attention ins(%arg0, %arg0, %arg0 : {{.*}}) scale(%arg1 : f32) mask(%arg2 : {{.*}}) zero_masked_rows -> tensor<?x4x8xf32>
// GENERIC-LABEL: @attention
// GENERIC: math.exp
// GENERIC: arith.select
// GENERIC-NOT: linalg_ext
func.func @attention(%x: !t, %scale: f32, %mask: tensor<?x4x4xf32>) -> !t {
  %r = linalg_ext.attention ins(%x, %x, %x : !t, !t, !t) scale(%scale : f32)
      mask(%mask : tensor<?x4x4xf32>) outs(%x : !t) zero_masked_rows -> !t
  return %r : !t
}

// CHECK-LABEL: @arg_compare
// CHECK: linalg_ext.arg_compare dimension(0)
// CHECK: } -> tensor<i32>, tensor<f32>
// GENERIC-LABEL: @arg_compare
// GENERIC: %[[R:.*]]:2 = linalg.generic {{.*}} iterator_types = ["reduction"]
// GENERIC: arith.cmpf olt
// GENERIC: return %[[R]]#1, %[[R]]#0
func.func @arg_compare(%x: tensor<9xf32>, %v: tensor<f32>, %i: tensor<i32>) -> (tensor<i32>, tensor<f32>) {
  %r:2 = linalg_ext.arg_compare dimension(0) ins(%x : tensor<9xf32>) outs(%v, %i : tensor<f32>, tensor<i32>) {
  ^bb0(%candidate: f32, %best: f32):
    %wins = arith.cmpf olt, %candidate, %best : f32
    %new = arith.select %wins, %candidate, %best : f32
    linalg_ext.yield %new, %wins : f32, i1
  } -> tensor<i32>, tensor<f32>
  return %r#0, %r#1 : tensor<i32>, tensor<f32>
}

// CHECK-LABEL: @topk
// CHECK: linalg_ext.topk dimension(0)
// GENERIC-LABEL: @topk
// GENERIC: linalg_ext.topk
func.func @topk(%x: tensor<9xf32>, %v: tensor<3xf32>, %i: tensor<3xi64>) -> tensor<3xi64> {
  %r:2 = linalg_ext.topk dimension(0) ins(%x : tensor<9xf32>) outs(%v, %i : tensor<3xf32>, tensor<3xi64>) {
  ^bb0(%a: f32, %b: f32):
    %before = arith.cmpf ogt, %a, %b : f32
    linalg_ext.yield %before : i1
  } -> tensor<3xf32>, tensor<3xi64>
  return %r#1 : tensor<3xi64>
}

// CHECK-LABEL: @scan
// CHECK: linalg_ext.scan dimension(0) exclusive
func.func @scan(%x: tensor<9xi32>, %start: tensor<i32>) -> tensor<9xi32> {
  %r:2 = linalg_ext.scan dimension(0) exclusive ins(%x : tensor<9xi32>) outs(%x, %start : tensor<9xi32>, tensor<i32>) {
  ^bb0(%running: i32, %element: i32):
    %sum = arith.addi %running, %element : i32
    linalg_ext.yield %sum : i32
  } -> tensor<9xi32>, tensor<i32>
  return %r#0 : tensor<9xi32>
}

// CHECK-LABEL: @scatter
// CHECK: linalg_ext.scatter dimension_map [0]
func.func @scatter(%rows: tensor<3x8xf32>, %at: tensor<3x1xi32>, %table: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %r = linalg_ext.scatter dimension_map [0] ins(%rows, %at : tensor<3x8xf32>, tensor<3x1xi32>) outs(%table : tensor<?x8xf32>) {
  ^bb0(%update: f32, %current: f32):
    linalg_ext.yield %update : f32
  } -> tensor<?x8xf32>
  return %r : tensor<?x8xf32>
}

!image = tensor<1x7x8x3xf32>
!tiles = tensor<1x2x2x6x6x3xf32>

// CHECK-LABEL: @winograd
// CHECK: linalg_ext.winograd_transform ins(%arg0
// CHECK: linalg_ext.winograd_transform inverse ins(
func.func @winograd(%x: !image, %t: !tiles) -> !image {
  %tiles = linalg_ext.winograd_transform ins(%x : !image) outs(%t : !tiles) -> !tiles
  %r = linalg_ext.winograd_transform inverse ins(%tiles : !tiles) outs(%x : !image) -> !image
  return %r : !image
}
