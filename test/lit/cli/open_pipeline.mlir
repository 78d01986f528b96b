// Upstream's flags see each pass of a pipeline.
// RUN: flowir-opt %s --flowir-cpu-pipeline --mlir-print-ir-after-all --mlir-timing -o %t 2>&1 \
// RUN:   | FileCheck %s
// CHECK: IR Dump After input-normalize
// CHECK: linalg.generic
// CHECK: IR Dump After CSE
// CHECK: IR Dump After flow-form-dispatches
// CHECK: flow.dispatch_region
// CHECK: IR Dump After cpu-generate-kernels
// CHECK: IR Dump After host-convert-to-llvm
// CHECK: Execution time report
// CHECK: place-buffers
// CHECK: cpu-generate-kernels

// RUN: flowir-opt %s --flowir-cuda-pipeline=arch=sm_90 --dump-pass-pipeline \
// RUN:   --mlir-print-ir-after=cuda-outline-launches -o %t 2>&1 | FileCheck %s --check-prefix=CUDA
// CUDA: check-phase{phase=buffers}
// CUDA: cuda-emit-ptx{arch=sm_90}
// CUDA: IR Dump After cuda-outline-launches
// CUDA-NOT: IR Dump After

// RUN: not flowir-opt %s --flowir-cpu-pipeline=offload=none 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: unknown back end 'none'
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.exp ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
