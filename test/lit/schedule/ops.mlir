// RUN: flowir-opt %s | flowir-opt --canonicalize --cse | FileCheck %s

// Declarations have no results, and must still outlive dead-code elimination.
// CHECK-LABEL: func.func @row_sum
// CHECK:      sched.block "sum" spatial(%arg2) reduction(%arg3) accesses {
// CHECK-NEXT:   sched.read %arg0[%arg2, %arg3] [1, %arg4] hidden : memref<?x?xf32>
// CHECK-NEXT:   sched.write %arg1[] [] : memref<f32>
// CHECK-NEXT: } init {
// CHECK-NEXT:   memref.store
// CHECK-NEXT: } body {
func.func @row_sum(%A: memref<?x?xf32>, %S: memref<f32>, %i: index, %k: index, %n: index, %zero: f32) {
  sched.block "sum" spatial(%i) reduction(%k) accesses {
    sched.read %A[%i, %k] [1, %n] hidden : memref<?x?xf32>
    sched.write %S[] [] : memref<f32>
  } init {
    memref.store %zero, %S[] : memref<f32>
  } body {
    %a = memref.load %A[%i, %k] : memref<?x?xf32>
    memref.store %a, %S[] : memref<f32>
  }
  return
}
