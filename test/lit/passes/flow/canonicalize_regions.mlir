// RUN: flowir-opt %s --flow-canonicalize-dispatches -o %t
// RUN: FileCheck %s < %t
// A second run changes nothing.
// RUN: flowir-opt %t --flow-canonicalize-dispatches | diff - %t

!T = tensor<4xf32>
!D = tensor<?xf32>

// CHECK-LABEL: @unused_result_goes_with_its_dims
// CHECK-SAME: (%[[A:.*]]: tensor<?xf32>, %[[B:.*]]: tensor<?xf32>, %{{.*}}: index, %[[M:.*]]: index)
// CHECK-NEXT: %[[R:.*]] = flow.dispatch_region(%{{[^ ]*}} = %[[B]] : tensor<?xf32>) -> tensor<?xf32> dims(%[[M]]) {
// CHECK-NEXT: math.sin
// CHECK-NEXT: flow.return
// CHECK: return %[[R]]
func.func @unused_result_goes_with_its_dims(%a: !D, %b: !D, %n: index, %m: index) -> !D {
  %r:2 = flow.dispatch_region(%x = %a : !D, %y = %b : !D) -> (!D, !D) dims(%n, %m) {
    %0 = math.exp %x : !D
    %1 = math.sin %y : !D
    flow.return %0, %1 : !D, !D
  }
  return %r#1 : !D
}

// Distinct, used and computed results and operands: no rule may fire.
// CHECK-LABEL: @nothing_to_do
// CHECK-NEXT: %0:2 = flow.dispatch_region(%arg3 = %arg0 : tensor<4xf32>, %arg4 = %arg1 : tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
// CHECK: return %0#0, %0#1
func.func @nothing_to_do(%a: !T, %b: !T, %n: index) -> (!T, !T) {
  %r:2 = flow.dispatch_region(%x = %a : !T, %y = %b : !T) -> (!T, !T) {
    %0 = math.exp %x : !T
    %1 = math.exp %y : !T
    flow.return %0, %1 : !T, !T
  }
  return %r#0, %r#1 : !T, !T
}

// CHECK-LABEL: @duplicate_results
// CHECK-NEXT: %[[R:.*]]:2 = flow.dispatch_region
// CHECK: return %[[R]]#0, %[[R]]#1, %[[R]]#1
func.func @duplicate_results(%a: !T) -> (!T, !T, !T) {
  %r:3 = flow.dispatch_region(%x = %a : !T) -> (!T, !T, !T) {
    %0 = math.exp %x : !T
    %1 = math.sin %x : !T
    flow.return %0, %1, %1 : !T, !T, !T
  }
  return %r#0, %r#1, %r#2 : !T, !T, !T
}

// CHECK-LABEL: @tied_duplicate_survives
// CHECK-NEXT: %[[R:.*]] = flow.dispatch_region({{.*}}) -> tensor<4xf32> tied [0]
// CHECK: return %[[R]], %[[R]]
func.func @tied_duplicate_survives(%a: !T) -> (!T, !T) {
  %r:2 = flow.dispatch_region(%x = %a : !T) -> (!T, !T) tied [-1, 0] {
    %0 = math.exp %x : !T
    flow.return %0, %0 : !T, !T
  }
  return %r#0, %r#1 : !T, !T
}

// CHECK-LABEL: @duplicate_operands
// CHECK-NEXT: flow.dispatch_region(%[[X:[^ ]*]] = %arg0 : tensor<4xf32>) ->
// CHECK-NEXT: arith.addf %[[X]], %[[X]]
func.func @duplicate_operands(%a: !T) -> !T {
  %r = flow.dispatch_region(%x = %a : !T, %y = %a : !T) -> !T {
    %0 = arith.addf %x, %y : !T
    flow.return %0 : !T
  }
  return %r : !T
}

// CHECK-LABEL: @tied_operand_is_not_merged
// CHECK-NEXT: flow.dispatch_region(%arg1 = %arg0 : tensor<4xf32>, %arg2 = %arg0 : tensor<4xf32>) -> tensor<4xf32> tied [1]
func.func @tied_operand_is_not_merged(%a: !T) -> !T {
  %r = flow.dispatch_region(%x = %a : !T, %y = %a : !T) -> !T tied [1] {
    %0 = arith.addf %x, %y : !T
    flow.return %0 : !T
  }
  return %r : !T
}

// The first operand goes. The last is unread but tied, and its number is corrected.
// CHECK-LABEL: @unused_operands
// CHECK-NEXT: flow.dispatch_region(%arg3 = %arg1 : tensor<4xf32>, %arg4 = %arg2 : tensor<4xf32>) -> tensor<4xf32> tied [1]
func.func @unused_operands(%a: !T, %b: !T, %c: !T) -> !T {
  %r = flow.dispatch_region(%x = %a : !T, %y = %b : !T, %z = %c : !T) -> !T tied [2] {
    %0 = math.exp %y : !T
    flow.return %0 : !T
  }
  return %r : !T
}

// CHECK-LABEL: @forwarded_operand
// CHECK-NEXT: %[[R:.*]] = flow.dispatch_region(%arg2 = %arg1 : tensor<4xf32>) -> tensor<4xf32> {
// CHECK: return %arg0, %[[R]]
func.func @forwarded_operand(%a: !T, %b: !T) -> (!T, !T) {
  %r:2 = flow.dispatch_region(%x = %a : !T, %y = %b : !T) -> (!T, !T) tied [0, -1] {
    %0 = math.exp %y : !T
    flow.return %x, %0 : !T, !T
  }
  return %r#0, %r#1 : !T, !T
}

// CHECK-LABEL: @small_constants_are_inlined
// CHECK-NEXT: flow.dispatch_region() -> tensor<4xf32> {
// CHECK-DAG: arith.constant 2.0
// CHECK-DAG: arith.constant dense<0.0
// CHECK: flow.return
func.func @small_constants_are_inlined() -> !T {
  %scalar = arith.constant 2.0 : f32
  %splat = arith.constant dense<0.0> : !T
  %r = flow.dispatch_region(%s = %scalar : f32, %x = %splat : !T) -> !T {
    %0 = tensor.splat %s : !T
    %1 = arith.addf %0, %x : !T
    flow.return %1 : !T
  }
  return %r : !T
}

// CHECK-LABEL: @weights_and_tied_splats_are_not
// CHECK: flow.dispatch_region(%arg0 = %cst : tensor<4xf32>, %arg1 = %cst_0 : tensor<4xf32>) -> tensor<4xf32> tied [1]
func.func @weights_and_tied_splats_are_not() -> !T {
  %weights = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : !T
  %splat = arith.constant dense<0.0> : !T
  %r = flow.dispatch_region(%w = %weights : !T, %x = %splat : !T) -> !T tied [1] {
    %0 = arith.addf %w, %x : !T
    flow.return %0 : !T
  }
  return %r : !T
}

// CHECK-LABEL: @dead_chain
// CHECK-NEXT: return
func.func @dead_chain(%a: !T) {
  %r = flow.dispatch_region(%x = %a : !T) -> !T {
    %0 = math.exp %x : !T
    flow.return %0 : !T
  }
  %s = flow.dispatch_region(%x = %r : !T) -> !T {
    %0 = math.exp %x : !T
    flow.return %0 : !T
  }
  return
}

// CHECK-LABEL: @dead_but_asserts
// CHECK-NEXT: flow.dispatch_region(%[[OK:[^ ]*]] = %arg1 : i1) {
// CHECK-NEXT: cf.assert %[[OK]]
// CHECK-NEXT: flow.return{{$}}
func.func @dead_but_asserts(%a: !T, %ok: i1) {
  %r = flow.dispatch_region(%x = %a : !T, %c = %ok : i1) -> !T {
    cf.assert %c, "bad"
    %0 = math.exp %x : !T
    flow.return %0 : !T
  }
  return
}

#id = affine_map<(i) -> (i)>

// Of the two unused results, the one that the assertion leads to stays.
// CHECK-LABEL: @assertion_keeps_one_result
// CHECK-NEXT: flow.dispatch_region(%{{[^ ]*}} = %arg1 : tensor<4xi1>) -> tensor<4xi1> {
// CHECK-NOT: math.exp
// CHECK: cf.assert
func.func @assertion_keeps_one_result(%a: !T, %ok: tensor<4xi1>) {
  %r:2 = flow.dispatch_region(%x = %a : !T, %c = %ok : tensor<4xi1>) -> (!T, tensor<4xi1>) {
    %0 = math.exp %x : !T
    %1 = linalg.generic {indexing_maps = [#id], iterator_types = ["parallel"]} outs(%c : tensor<4xi1>) {
    ^bb0(%e: i1):
      cf.assert %e, "bad"
      linalg.yield %e : i1
    } -> tensor<4xi1>
    flow.return %0, %1 : !T, tensor<4xi1>
  }
  return
}

#in = affine_map<(i, j) -> (i, j)>
#out = affine_map<(i, j) -> (i)>

// The maximum leaves the signature, but the op still needs it to find the index.
// CHECK-LABEL: @internal_result
// CHECK-NEXT: flow.dispatch_region({{.*}}) -> tensor<4xi64> {
// CHECK-NEXT: %[[R:.*]]:2 = linalg.generic
// CHECK: flow.return %[[R]]#1 :
func.func @internal_result(%a: tensor<4x8xf32>, %low: !T, %zero: tensor<4xi64>) -> tensor<4xi64> {
  %r:2 = flow.dispatch_region(%x = %a : tensor<4x8xf32>, %v = %low : !T, %i = %zero : tensor<4xi64>) -> (!T, tensor<4xi64>) {
    %0:2 = linalg.generic {indexing_maps = [#in, #out, #out], iterator_types = ["parallel", "reduction"]}
        ins(%x : tensor<4x8xf32>) outs(%v, %i : !T, tensor<4xi64>) {
    ^bb0(%e: f32, %best: f32, %at: i64):
      %j = linalg.index 1 : index
      %here = arith.index_cast %j : index to i64
      %wins = arith.cmpf ogt, %e, %best : f32
      %max = arith.maximumf %e, %best : f32
      %index = arith.select %wins, %here, %at : i64
      linalg.yield %max, %index : f32, i64
    } -> (!T, tensor<4xi64>)
    flow.return %0#0, %0#1 : !T, tensor<4xi64>
  }
  return %r#1 : tensor<4xi64>
}

// The index is dead, and takes its computation and its initial value along.
// CHECK-LABEL: @dead_result
// CHECK-NEXT: flow.dispatch_region(%arg3 = %arg0 : tensor<4x8xf32>, %arg4 = %arg1 : tensor<4xf32>) -> tensor<4xf32> {
// CHECK-NEXT: linalg.generic
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.maximumf
// CHECK-NEXT: linalg.yield
func.func @dead_result(%a: tensor<4x8xf32>, %low: !T, %zero: tensor<4xi64>) -> !T {
  %r:2 = flow.dispatch_region(%x = %a : tensor<4x8xf32>, %v = %low : !T, %i = %zero : tensor<4xi64>) -> (!T, tensor<4xi64>) {
    %0:2 = linalg.generic {indexing_maps = [#in, #out, #out], iterator_types = ["parallel", "reduction"]}
        ins(%x : tensor<4x8xf32>) outs(%v, %i : !T, tensor<4xi64>) {
    ^bb0(%e: f32, %best: f32, %at: i64):
      %j = linalg.index 1 : index
      %here = arith.index_cast %j : index to i64
      %wins = arith.cmpf ogt, %e, %best : f32
      %max = arith.maximumf %e, %best : f32
      %index = arith.select %wins, %here, %at : i64
      linalg.yield %max, %index : f32, i64
    } -> (!T, tensor<4xi64>)
    flow.return %0#0, %0#1 : !T, tensor<4xi64>
  }
  return %r#0 : !T
}
