// RUN: flowir-opt %s --guard-memory-accesses | FileCheck %s

// CHECK-LABEL: func.func @tile_is_checked_once
// CHECK-NOT: cf.assert
// CHECK:     memref.load %arg1
// CHECK:     cf.assert %{{.*}}, "an index into arg0 is out of range in dimension 0"
// CHECK-NOT: cf.assert
// CHECK:     memref.subview
// CHECK-NOT: cf.assert
// CHECK:     return
func.func @tile_is_checked_once(%A: memref<?x8xf32>, %I: memref<?xindex>, %v: vector<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %n = memref.dim %I, %c0 : memref<?xindex>
  scf.for %p = %c0 to %n step %c1 {
    %top = memref.load %I[%p] : memref<?xindex>
    %tile = memref.subview %A[%top, 0] [4, 8] [1, 1]
        : memref<?x8xf32> to memref<4x8xf32, strided<[8, 1], offset: ?>>
    scf.for %r = %c0 to %c4 step %c1 {
      vector.store %v, %tile[%r, %c0] : memref<4x8xf32, strided<[8, 1], offset: ?>>, vector<8xf32>
    }
  }
  return
}

// CHECK-LABEL: func.func @one_past_the_end
// CHECK: scf.for
// CHECK:   cf.assert
func.func @one_past_the_end(%A: memref<?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %A, %c0 : memref<?xf32>
  scf.for %i = %c0 to %n step %c1 {
    %next = arith.addi %i, %c1 : index
    memref.store %x, %A[%next] : memref<?xf32>
  }
  return
}

// `i + 1 < 8` also holds if the sum wraps around, so it does not bound `i`.
// CHECK-LABEL: func.func @wraps
// CHECK: scf.if
// CHECK:   cf.assert
func.func @wraps(%A: memref<8xf32>, %i: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %next = arith.addi %i, %c1 : index
  %below = arith.cmpi slt, %next, %c8 : index
  %above = arith.cmpi sge, %i, %c0 : index
  %both = arith.andi %below, %above : i1
  scf.if %both {
    memref.store %x, %A[%i] : memref<8xf32>
  }
  return
}
