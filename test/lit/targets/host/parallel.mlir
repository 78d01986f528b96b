// RUN: flowir-opt %s --host-outline-parallel-loops | FileCheck %s

// The constant is cloned, the buffer goes through the closure, and the inner loop stays.
// CHECK:      func.func private @[[TASK:main_task_[0-9]+]](
// CHECK-SAME:   %[[CLOSURE:.*]]: !llvm.ptr, %{{.*}}: index, %[[WORKER:.*]]: index)
// CHECK:        %[[VALUE:.*]] = arith.constant 2.500000e+00
// CHECK:        llvm.getelementptr %[[CLOSURE]][0, 0]
// CHECK:        scf.forall
// CHECK:          memref.store %[[VALUE]], %{{.*}}[%[[WORKER]], %{{.*}}, %{{.*}}]
// CHECK:      func.func @main(
// CHECK:        constant @[[TASK]]
// CHECK:        %[[LIMIT:.*]] = arith.constant 3 : i64
// CHECK:        call @flowir_parallel_for({{.*}}, %[[LIMIT]])
// CHECK-NEXT:   return
func.func @main(%x: memref<3x8x8xf32>) {
  %value = arith.constant 2.5 : f32
  scf.forall (%i) in (8) {
    scf.forall (%j) in (8) {
      %worker = flow.worker_id : index
      memref.store %value, %x[%worker, %i, %j] : memref<3x8x8xf32>
    }
  } {flow.max_workers = 3}
  return
}

// CHECK-LABEL: func.func @serial(
// CHECK-NEXT:    %[[ZERO:.*]] = arith.constant 0 : index
// CHECK-NEXT:    return %[[ZERO]]
func.func @serial() -> index {
  %worker = flow.worker_id : index
  return %worker : index
}
