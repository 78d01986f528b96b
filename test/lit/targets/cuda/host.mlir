// RUN: flowir-opt %s --cuda-outline-launches | FileCheck %s --check-prefix=OUTLINE
// RUN: flowir-opt %s --cuda-outline-launches --cuda-lower-device-accesses | FileCheck %s --check-prefix=CALLS
// RUN: flowir-opt %s --cuda-outline-launches --cuda-lower-device-accesses --cuda-convert-to-nvvm \
// RUN:   --cuda-emit-ptx=arch=sm_90 | FileCheck %s --check-prefix=PTX

// OUTLINE: cuda.messages = ["{{.*}}host.mlir:{{[0-9:]+}} too many threads"]
// OUTLINE: gpu.launch_func @main_kernel::@main_kernel
// OUTLINE: gpu.func @main_kernel(
// OUTLINE-NOT: cf.assert
// OUTLINE: nvvm.exit

// CALLS: cuda.kernels = {{\[\[}}"main_kernel", 0]]
// CALLS-LABEL: func.func @main(
// CALLS: call @flowir_cuda_write(
// CALLS: call @flowir_cuda_argument(
// CALLS: call @flowir_cuda_launch(
// CALLS: call @flowir_cuda_copy(
// CALLS: call @flowir_cuda_read(

// PTX: gpu.binary @main_kernel
// PTX-SAME: .target sm_90
// PTX-SAME: .entry main_kernel(
func.func @main(%x: memref<?xf32>, %y: memref<?xf32>, %value: f32) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  memref.store %value, %x[%c0] : memref<?xf32>
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c32, %sy = %c1, %sz = %c1) {
    %size = memref.dim %x, %c0 : memref<?xf32>
    %inside = arith.cmpi ult, %tx, %size : index
    cf.assert %inside, "too many threads"
    memref.store %value, %x[%tx] : memref<?xf32>
    gpu.terminator
  }
  memref.copy %x, %y : memref<?xf32> to memref<?xf32>
  %first = memref.load %y[%c0] : memref<?xf32>
  return %first : f32
}
