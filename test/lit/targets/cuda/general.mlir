// RUN: flowir-opt %s --cuda-offload-loops | FileCheck %s
// RUN: flowir-opt %s --cuda-offload-loops --cuda-outline-launches --cuda-convert-to-nvvm | FileCheck %s --check-prefix=NVVM

// CHECK-LABEL: func.func @independent(
// CHECK: gpu.launch
// CHECK: gpu.thread_id x
// CHECK: scf.if
// CHECK: math.exp
// CHECK-NOT: scf.parallel
// NVVM-LABEL: llvm.func @independent_kernel(
// NVVM: nvvm.read.ptx.sreg.tid.x
// NVVM: llvm.call @__nv_expf
func.func @independent(%x: memref<?xf32>) {
  linalg.exp ins(%x : memref<?xf32>) outs(%x : memref<?xf32>)
  return
}

// These iterations write the same elements, so one thread runs them in order.
// CHECK-LABEL: func.func @colliding(
// CHECK: gpu.launch
// CHECK-NOT: gpu.thread_id
// CHECK: scf.for
// CHECK: scf.for
// NVVM-LABEL: llvm.func @colliding_kernel(
// NVVM-SAME: nvvm.maxntid = array<i32: 1, 1, 1>
func.func @colliding(%x: memref<4x4xf32>, %y: memref<7xf32>) {
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i + j)>],
                  iterator_types = ["parallel", "parallel"]}
      ins(%x : memref<4x4xf32>) outs(%y : memref<7xf32>) {
  ^bb0(%in: f32, %out: f32):
    %sum = arith.addf %in, %out : f32
    linalg.yield %sum : f32
  }
  return
}

// CHECK-LABEL: func.func @copies(
// CHECK: memref.copy
// CHECK: gpu.launch
// CHECK-NOT: memref.copy
func.func @copies(%a: memref<4xf32>, %b: memref<4xf32>, %c: memref<4xf32, strided<[2]>>) {
  memref.copy %a, %b : memref<4xf32> to memref<4xf32>
  memref.copy %a, %c : memref<4xf32> to memref<4xf32, strided<[2]>>
  return
}
