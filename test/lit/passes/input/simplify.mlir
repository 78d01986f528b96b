// RUN: flowir-opt %s --split-input-file --flowir-simplify | FileCheck %s

// CHECK-LABEL: @folds_and_merges
// CHECK-NEXT: %[[SUM:.*]] = arith.addi %arg0, %arg0
// CHECK-NEXT: return %[[SUM]], %[[SUM]]
func.func @folds_and_merges(%x: i32) -> (i32, i32) {
  %zero = arith.constant 0 : i32
  %same = arith.addi %x, %zero : i32
  %a = arith.addi %x, %same : i32
  %b = arith.addi %x, %x : i32
  return %a, %b : i32, i32
}

// -----

// The loop's body must multiply the "then" value by itself, and never read %other.
// CHECK-LABEL: @while_forwards_twice
// CHECK: scf.if
// CHECK: } do {
// CHECK-NEXT: ^bb0(%[[PICK:[a-z0-9]+]]: i32
// CHECK-NEXT: arith.muli %[[PICK]], %[[PICK]]
func.func @while_forwards_twice(%x: i32, %other: i32, %limit: i32) -> i32 {
  %r:3 = scf.while (%v = %x) : (i32) -> (i32, i32, i32) {
    %go = arith.cmpi slt, %v, %limit : i32
    %pick = scf.if %go -> i32 {
      %sum = arith.addi %v, %x : i32
      scf.yield %sum : i32
    } else {
      scf.yield %other : i32
    }
    scf.condition(%go) %pick, %pick, %v : i32, i32, i32
  } do {
  ^bb0(%a: i32, %b: i32, %old: i32):
    %product = arith.muli %a, %b : i32
    scf.yield %product : i32
  }
  return %r#2 : i32
}

// -----

// CHECK-LABEL: @loop_grows_its_tensor
// CHECK: scf.for {{.*}} -> (tensor<?xf32>)
func.func @loop_grows_its_tensor(%x: tensor<2xf32>, %n: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %start = tensor.cast %x : tensor<2xf32> to tensor<?xf32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%v = %start) -> tensor<?xf32> {
    %longer = tensor.concat dim(0) %v, %x : (tensor<?xf32>, tensor<2xf32>) -> tensor<?xf32>
    scf.yield %longer : tensor<?xf32>
  }
  return %r : tensor<?xf32>
}

// -----

// CHECK-LABEL: @cast_stays_below_its_guard
// CHECK: linalg.exp ins(%arg0 : tensor<?xf32>)
// CHECK-NEXT: cf.assert
// CHECK-NEXT: tensor.cast
func.func @cast_stays_below_its_guard(%x: tensor<?xf32>, %y: tensor<?xf32>, %is_four: i1) -> tensor<4xf32> {
  %e = linalg.exp ins(%x : tensor<?xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
  cf.assert %is_four, "not four"
  %r = tensor.cast %e : tensor<?xf32> to tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

// CHECK-LABEL: @narrow_round_trip
// CHECK-NEXT: arith.index_cast %arg0 : index to i8
func.func @narrow_round_trip(%x: index) -> index {
  %narrow = arith.index_cast %x : index to i8
  %wide = arith.index_cast %narrow : i8 to index
  return %wide : index
}
