// RUN: flowir-opt %s --sched-vectorize-loops --sched-unroll-loops --canonicalize | FileCheck %s

// CHECK-LABEL: func.func @scale
// CHECK-NOT: scf.for
// CHECK: %[[ROW:.*]] = vector.load %arg0[%c0, %c0] : memref<2x8xf32>, vector<8xf32>
// CHECK: %[[SCALED:.*]] = arith.mulf %[[ROW]], %{{.*}} : vector<8xf32>
// CHECK: vector.store %[[SCALED]], %arg0[%c0, %c0]
// CHECK: vector.load %arg0[%c1, %c0]
// CHECK: vector.store %{{.*}}, %arg0[%c1, %c0]
func.func @scale(%A: memref<2x8xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  scf.for %i = %c0 to %c2 step %c1 {
    scf.for %j = %c0 to %c8 step %c1 {
      %a = memref.load %A[%i, %j] : memref<2x8xf32>
      %b = arith.mulf %a, %x : f32
      memref.store %b, %A[%i, %j] : memref<2x8xf32>
    } {sched.kind = "vectorize"}
  } {sched.kind = "unroll"}
  return
}

// A column is not contiguous, so it is gathered lane by lane.
// CHECK-LABEL: func.func @column
// CHECK: %[[LANES:.*]] = scf.for
// CHECK:   memref.load %arg0
// CHECK:   vector.insert
// CHECK: vector.store %[[LANES]], %arg1[%c0]
func.func @column(%A: memref<8x2xf32>, %B: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  scf.for %i = %c0 to %c8 step %c1 {
    %a = memref.load %A[%i, %c1] : memref<8x2xf32>
    memref.store %a, %B[%i] : memref<8xf32>
  } {sched.kind = "vectorize"}
  return
}
