// RUN: flowir-opt %s --sched-check -split-input-file -verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @copy
// CHECK: cf.assert %{{.*}}, "the arguments arg0 and arg1 overlap
// CHECK: scf.for
func.func @copy(%A: memref<?xf32>, %B: memref<?xf32, strided<[?], offset: ?>>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    %a = memref.load %A[%i] : memref<?xf32>
    memref.store %a, %B[%i] : memref<?xf32, strided<[?], offset: ?>>
  } {sched.kind = "parallel"}
  return
}

// -----

// The block declares nothing, and the check sees its write all the same.
func.func @scatter(%I: memref<?xindex>, %B: memref<?xindex>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error @+1 {{at an address loaded from data, may collide between iterations}}
  scf.for %i = %c0 to %n step %c1 {
    sched.block "B" spatial(%i) accesses {} body {
      %to = memref.load %I[%i] : memref<?xindex>
      memref.store %i, %B[%to] : memref<?xindex>
    }
  } {sched.kind = "parallel"}
  return
}

// -----

func.func @unknown(%n: index) {
  // expected-error @+1 {{'sched.kind' must be one of parallel, vectorize, unroll, blockIdx.x}}
  scf.for %i = %n to %n step %n {} {sched.kind = "fast"}
  return
}
