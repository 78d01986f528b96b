// RUN: flowir-opt %s --sched-distribute-loops | FileCheck %s --check-prefix=CPU
// RUN: flowir-opt %s --sched-distribute-loops=gpu=true | FileCheck %s --check-prefix=GPU

// CPU:      scf.forall (%{{.*}}) in (6) {
// CPU-NEXT:   memref.alloca() {{.*}} : memref<4xf32>
// CPU:        scf.for %
// CPU-NOT:    memref.dealloc

// GPU:      gpu.launch blocks({{.*}}) in (%{{.*}} = %c6{{.*}}) threads({{.*}}) in (%{{.*}} = %c32
// GPU-NEXT:   memref.alloca() {{.*}} : memref<4xf32>
// GPU:        gpu.barrier
// GPU:        scf.if
// GPU-NEXT:     memref.store %arg1, %arg0[%{{.*}}, %c0]
// GPU:        gpu.barrier
// GPU:        scf.for
// GPU:          memref.store
// GPU:        gpu.barrier
func.func @main(%A: memref<6x32xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c6 = arith.constant 6 : index
  %c32 = arith.constant 32 : index
  scf.for %i = %c0 to %c6 step %c1 {
    memref.store %x, %A[%i, %c0] : memref<6x32xf32>
    scf.for %j = %c0 to %c32 step %c1 {
      %cache = memref.alloc() {sched.cache} : memref<4xf32>
      memref.store %x, %cache[%c0] : memref<4xf32>
      memref.dealloc %cache : memref<4xf32>
    } {sched.kind = "threadIdx.x"}
  } {sched.kind = "blockIdx.x"}
  return
}
