// RUN: flowir-opt %s --split-input-file --flow-canonicalize-dispatches -o %t
// RUN: FileCheck %s < %t
// A second run changes nothing.
// RUN: flowir-opt %t --split-input-file --flow-canonicalize-dispatches | diff - %t

!T = tensor<?xf32>

// Each call reads one result, and nobody reads the middle one.
// CHECK-LABEL: flow.executable @three(
// CHECK-SAME: %arg0: tensor<?xf32>, %arg1: tensor<?xf32>) -> (tensor<?xf32> {flow.reusable = array<i64: 0>}, tensor<?xf32> {flow.reusable = array<i64: 1>})
// CHECK-NOT: math.sin
flow.executable @three(%x: !T, %y: !T, %z: !T) -> (!T {flow.reusable = array<i64: 0>}, !T {flow.reusable = array<i64: 1>}, !T {flow.reusable = array<i64: 1, 2>}) {
  %0 = math.exp %x : !T
  %1 = math.sin %y : !T
  %2 = math.cos %z : !T
  flow.return %0, %1, %2 : !T, !T, !T
}

// CHECK: func.func @callers
// CHECK-NEXT: %0:2 = flow.dispatch @three(%arg0, %arg2) : {{.*}} dims(%arg3, %arg5){{$}}
// CHECK-NEXT: %1:2 = flow.dispatch @three(%0#0, %arg2) : {{.*}} dims(%arg3, %arg5) tied [-1, 1]
// CHECK-NEXT: return %1#1
func.func @callers(%a: !T, %b: !T, %c: !T, %l: index, %m: index, %n: index) -> !T {
  %r:3 = flow.dispatch @three(%a, %b, %c) : (!T, !T, !T) -> (!T, !T, !T) dims(%l, %m, %n)
  %s:3 = flow.dispatch @three(%r#0, %b, %c) : (!T, !T, !T) -> (!T, !T, !T) dims(%l, %m, %n) tied [-1, 1, 2]
  return %s#2 : !T
}

// -----

!T = tensor<4xf32>

// The second argument is read in a way that forbids overwriting it, so the merged one is too.
// CHECK-LABEL: flow.executable @always_equal(%arg0: tensor<4xf32>) -> tensor<4xf32> {
flow.executable @always_equal(%x: !T, %y: !T) -> (!T {flow.reusable = array<i64: 0>}) {
  %0 = arith.addf %x, %y : !T
  flow.return %0 : !T
}

// CHECK-LABEL: flow.executable @sometimes_equal(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>)
flow.executable @sometimes_equal(%x: !T, %y: !T) -> !T {
  %0 = arith.addf %x, %y : !T
  flow.return %0 : !T
}

// CHECK-LABEL: @duplicate_operands
// CHECK-NEXT: @always_equal(%arg0)
// CHECK-NEXT: @always_equal(%0)
// CHECK-NEXT: @sometimes_equal(%1, %1)
// CHECK-NEXT: @sometimes_equal(%2, %1)
func.func @duplicate_operands(%a: !T) -> !T {
  %0 = flow.dispatch @always_equal(%a, %a) : (!T, !T) -> !T
  %1 = flow.dispatch @always_equal(%0, %0) : (!T, !T) -> !T
  %2 = flow.dispatch @sometimes_equal(%1, %1) : (!T, !T) -> !T
  %3 = flow.dispatch @sometimes_equal(%2, %1) : (!T, !T) -> !T
  return %3 : !T
}

// -----

!T = tensor<4xf32>

// Both calls pass 1.0. Zero and negative zero are different constants.
// CHECK-LABEL: flow.executable @constants(%arg0: f32)
// CHECK-NEXT: arith.constant 1.0
flow.executable @constants(%same: f32, %different: f32) -> !T {
  %0 = arith.divf %same, %different : f32
  %1 = tensor.splat %0 : !T
  flow.return %1 : !T
}

func.func @main() -> (!T, !T) {
  %one = arith.constant 1.0 : f32
  %zero = arith.constant 0.0 : f32
  %negative = arith.constant -0.0 : f32
  %0 = flow.dispatch @constants(%one, %zero) : (f32, f32) -> !T
  %1 = flow.dispatch @constants(%one, %negative) : (f32, f32) -> !T
  return %0, %1 : !T, !T
}

// -----

!T = tensor<4xf32>

// CHECK-LABEL: flow.executable @repeats(%arg0: tensor<4xf32>) -> tensor<4xf32> {
flow.executable @repeats(%x: !T) -> (!T, !T, !T) {
  %0 = math.exp %x : !T
  flow.return %x, %0, %0 : !T, !T, !T
}

// CHECK-LABEL: @forwarded_and_duplicate_results
// CHECK-NEXT: %0 = flow.dispatch @repeats(%arg0)
// CHECK-NEXT: %1 = flow.dispatch @repeats(%arg0)
// CHECK-NEXT: return %arg0, %0, %1, %1
func.func @forwarded_and_duplicate_results(%a: !T) -> (!T, !T, !T, !T) {
  %r:3 = flow.dispatch @repeats(%a) : (!T) -> (!T, !T, !T)
  %s:3 = flow.dispatch @repeats(%r#0) : (!T) -> (!T, !T, !T)
  return %s#0, %r#2, %s#1, %s#2 : !T, !T, !T, !T
}

// -----

!T = tensor<4xf32>

// CHECK-NOT: @pure
flow.executable @pure(%x: !T) -> !T {
  %0 = math.exp %x : !T
  flow.return %0 : !T
}

// CHECK: flow.executable @asserts(%arg0: i1) {
// CHECK-NEXT: cf.assert
flow.executable @asserts(%x: !T, %ok: i1) -> !T {
  cf.assert %ok, "bad"
  %0 = math.exp %x : !T
  flow.return %0 : !T
}

// CHECK-LABEL: @dead
// CHECK-NEXT: flow.dispatch @asserts(%arg1) : (i1) -> ()
// CHECK-NEXT: return
func.func @dead(%a: !T, %ok: i1) {
  %0 = flow.dispatch @pure(%a) : (!T) -> !T
  %1 = flow.dispatch @asserts(%0, %ok) : (!T, i1) -> !T
  return
^unreachable:
  %2 = flow.dispatch @asserts(%a, %ok) : (!T, i1) -> !T
  return
}

// -----

// An executable that is launched on buffers keeps its signature.
// CHECK-LABEL: flow.executable @launched(%arg0: f32, %arg1: f32)
flow.executable @launched(%x: f32, %unused: f32) -> tensor<4xf32> {
  %0 = tensor.splat %x : tensor<4xf32>
  flow.return %0 : tensor<4xf32>
}

func.func @main(%x: f32, %out: memref<4xf32>) -> tensor<4xf32> {
  flow.launch @launched ins(%x, %x : f32, f32) outs(%out : memref<4xf32>)
  %0 = flow.dispatch @launched(%x, %x) : (f32, f32) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
