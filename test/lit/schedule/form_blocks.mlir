// RUN: flowir-opt %s --sched-form-blocks -split-input-file -verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @gather_rows
// CHECK:      sched.block "row" spatial(%[[I:.*]]) accesses {
// CHECK-NEXT:   sched.read %arg1[%[[I]]] [1] : memref<4xindex>
// CHECK-NEXT:   %[[ROW:.*]] = memref.load %arg1[%[[I]]]
// CHECK-NEXT:   sched.read %arg0[%[[ROW]], %c0] [1, 8] : memref<?x8xf32>
// CHECK-NEXT:   sched.write %arg2[%[[I]], %c0] [1, 8] : memref<4x8xf32>
// CHECK-NEXT: } body {
func.func @gather_rows(%A: memref<?x8xf32>, %IA: memref<4xindex>, %B: memref<4x8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  scf.for %i = %c0 to %c4 step %c1 {
    %row = memref.load %IA[%i] : memref<4xindex>
    scf.for %j = %c0 to %c8 step %c1 {
      %a = memref.load %A[%row, %j] : memref<?x8xf32>
      memref.store %a, %B[%i, %j] : memref<4x8xf32>
    }
  } {sched.block = "row"}
  return
}

// -----

// The fill becomes the init, a loop of one iteration stays, and the signature keeps its tensors.
// CHECK-LABEL: func.func @matmul(%arg0: tensor<1x3xf32>, %arg1: tensor<3x4xf32>) -> tensor<1x4xf32>
// CHECK-NOT:  linalg
// CHECK:      %[[C:.*]] = memref.alloc
// CHECK-NOT:  linalg
// CHECK:      scf.for %[[I:[a-z0-9]*]] =
// CHECK-NEXT:   scf.for %[[J:[a-z0-9]*]] =
// CHECK-NEXT:     scf.for %[[K:[a-z0-9]*]] =
// CHECK-NEXT:       sched.block "C" spatial(%[[I]], %[[J]]) reduction(%[[K]])
// CHECK:            } init {
// CHECK-NEXT:         memref.store %{{.*}}, %[[C]][%[[I]], %[[J]]]
// CHECK:      bufferization.to_tensor %[[C]] restrict writable
func.func @matmul(%A: tensor<1x3xf32>, %B: tensor<3x4xf32>) -> tensor<1x4xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<1x4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<1x4xf32>) -> tensor<1x4xf32>
  %C = linalg.matmul {sched.block = "C"} ins(%A, %B : tensor<1x3xf32>, tensor<3x4xf32>)
      outs(%zeros : tensor<1x4xf32>) -> tensor<1x4xf32>
  return %C : tensor<1x4xf32>
}

// -----

func.func @carried(%n: index) -> index {
  // expected-error @+1 {{cannot form block 'B': its loop carries values in iter_args}}
  %r = scf.for %i = %n to %n step %n iter_args(%sum = %n) -> index {
    scf.yield %i : index
  } {sched.block = "B"}
  return %r : index
}

// -----

func.func @not_a_loop(%n: index) -> index {
  // expected-error @+1 {{goes on an scf.for or a structured linalg op, not on 'arith.addi'}}
  %r = arith.addi %n, %n {sched.block = "B"} : index
  return %r : index
}

// -----

func.func @not_a_name(%n: index) {
  // expected-error @+1 {{must be the block's name, as a string}}
  scf.for %i = %n to %n step %n {} {sched.block = 1}
  return
}

// -----

func.func @same_name(%x: f32, %A: memref<4xf32>) {
  linalg.fill {sched.block = "B"} ins(%x : f32) outs(%A : memref<4xf32>)
  // expected-error @+1 {{already has a block named "B"}}
  linalg.fill {sched.block = "B"} ins(%x : f32) outs(%A : memref<4xf32>)
  return
}
