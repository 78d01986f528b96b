// RUN: flowir-opt %s --flow-drop-dead-results | FileCheck %s

!T = tensor<4xf32>
!M = tensor<4x8xf32>
#in = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

// The used result reads b, which reads a. Only the last result is dead, with the input it reads.
// CHECK-LABEL: @internal_through_another
// CHECK-NEXT: %[[R:.*]]:3 = linalg.generic {{.*}} ins(%arg0 : tensor<4x8xf32>) outs(%arg2, %arg2, %arg2 :
// CHECK-NOT: arith.divf
// CHECK: return %[[R]]#2
func.func @internal_through_another(%x: !M, %y: !M, %init: !T) -> !T {
  %r:4 = linalg.generic {indexing_maps = [#in, #in, #row, #row, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x, %y : !M, !M) outs(%init, %init, %init, %init : !T, !T, !T, !T) {
  ^bb0(%e: f32, %f: f32, %a: f32, %b: f32, %c: f32, %d: f32):
    %0 = arith.addf %a, %e : f32
    %1 = arith.subf %b, %a : f32
    %2 = arith.mulf %c, %b : f32
    %3 = arith.divf %d, %f : f32
    linalg.yield %0, %1, %2, %3 : f32, f32, f32, f32
  } -> (!T, !T, !T, !T)
  return %r#2 : !T
}

// Two unused results that only feed each other are both dead.
// CHECK-LABEL: @dead_cycle
// CHECK-NEXT: %{{[0-9]+}} = linalg.generic
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.addf
// CHECK-NEXT: linalg.yield
func.func @dead_cycle(%x: !M, %init: !T) -> !T {
  %r:3 = linalg.generic {indexing_maps = [#in, #row, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !M) outs(%init, %init, %init : !T, !T, !T) {
  ^bb0(%e: f32, %a: f32, %b: f32, %c: f32):
    %0 = arith.subf %b, %e : f32
    %1 = arith.addf %c, %e : f32
    linalg.yield %0, %a, %1 : f32, f32, f32
  } -> (!T, !T, !T)
  return %r#2 : !T
}

// CHECK-LABEL: @read_by_an_assertion
// CHECK-NEXT: %{{.*}}:2 = linalg.generic
// CHECK: cf.assert
func.func @read_by_an_assertion(%x: !M, %init: !T) -> !T {
  %r:2 = linalg.generic {indexing_maps = [#in, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !M) outs(%init, %init : !T, !T) {
  ^bb0(%e: f32, %previous: f32, %sum: f32):
    %sorted = arith.cmpf ole, %previous, %e : f32
    cf.assert %sorted, "not sorted"
    %0 = arith.addf %sum, %e : f32
    linalg.yield %e, %0 : f32, f32
  } -> (!T, !T)
  return %r#1 : !T
}

// Only the dead result says how long the second loop is, so it stays as an input.
// CHECK-LABEL: @gives_a_trip_count
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0 : tensor<4x8xf32>) outs(%arg1 : tensor<4xf32>)
func.func @gives_a_trip_count(%wide: !M, %init: !T, %step: f32) -> !T {
  %r:2 = linalg.generic {indexing_maps = [#in, #row], iterator_types = ["parallel", "reduction"]}
      outs(%wide, %init : !M, !T) {
  ^bb0(%w: f32, %sum: f32):
    %0 = arith.addf %sum, %step : f32
    linalg.yield %0, %0 : f32, f32
  } -> (!M, !T)
  return %r#1 : !T
}

// CHECK-LABEL: @arg_compare
// CHECK: } -> tensor<4xi64>{{$}}
// CHECK: } -> tensor<4xi64>, tensor<4xf32>{{$}}
func.func @arg_compare(%x: !M, %low: !T, %zero: tensor<4xi64>) -> (tensor<4xi64>, !T) {
  %r:2 = linalg_ext.arg_compare dimension(1) ins(%x : !M) outs(%low, %zero : !T, tensor<4xi64>) {
  ^bb0(%e: f32, %best: f32):
    %wins = arith.cmpf ogt, %e, %best : f32
    %max = arith.maximumf %e, %best : f32
    linalg_ext.yield %max, %wins : f32, i1
  } -> tensor<4xi64>, !T
  %s:2 = linalg_ext.arg_compare dimension(1) ins(%x : !M) outs(%low, %zero : !T, tensor<4xi64>) {
  ^bb0(%e: f32, %best: f32):
    %wins = arith.cmpf ogt, %e, %best : f32
    %max = arith.maximumf %e, %best : f32
    linalg_ext.yield %max, %wins : f32, i1
  } -> tensor<4xi64>, !T
  return %r#0, %s#1 : tensor<4xi64>, !T
}
