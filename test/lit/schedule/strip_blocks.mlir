// RUN: flowir-opt %s --sched-strip-blocks | FileCheck %s

// CHECK-NOT:  sched.
// CHECK:      func.func @main
// CHECK:      %[[FIRST:.*]] = arith.cmpi eq, %arg1, %c0
// CHECK-NEXT: scf.if %[[FIRST]] {
// CHECK-NEXT:   memref.store %arg2, %arg0[]
// CHECK-NEXT: }
// CHECK-NEXT: memref.load %arg0[]
// CHECK-NEXT: arith.addf
// CHECK-NEXT: memref.store
// CHECK-NEXT: return
// CHECK-NOT:  @double
func.func @main(%S: memref<f32>, %k: index, %x: f32) {
  sched.block "B" reduction(%k) accesses {
    sched.write %S[] [] : memref<f32>
  } init {
    memref.store %x, %S[] : memref<f32>
  } body {
    func.call @double(%S) : (memref<f32>) -> ()
  }
  return
}

func.func private @double(%S: memref<f32>) attributes {sched.intrinsic} {
  %old = memref.load %S[] : memref<f32>
  %new = arith.addf %old, %old : f32
  memref.store %new, %S[] : memref<f32>
  return
}
