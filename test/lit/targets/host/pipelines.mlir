// RUN: flowir-opt %s --flowir-cpu-pipeline="cpu=x86-64-v3 threads=3" | FileCheck %s
// RUN: flowir-opt %s --flowir-cpu-pipeline="cpu=x86-64-v3 threads=3 stop=flow" \
// RUN:   | flowir-opt --flowir-cpu-pipeline="start=buffers stop=kernels" \
// RUN:   | flowir-opt --flowir-cpu-pipeline=start=memory | FileCheck %s
// RUN: flowir-opt %s --flowir-cuda-pipeline=arch=sm_90 | FileCheck %s --check-prefix=CUDA
// RUN: flowir-opt %s --flowir-cuda-pipeline=stop=memory \
// RUN:   | flowir-opt --flowir-cuda-pipeline="arch=sm_90 start=host" | FileCheck %s --check-prefix=CUDA
// RUN: flowir-opt %s --flowir-configure=cpu=aarch64 | FileCheck %s --check-prefix=ARM

// CHECK: flowir.cpu = "x86-64-v3"
// CHECK-SAME: flowir.threads = 3
// CHECK: llvm.func @flowir_entry_0(
// CUDA:  .target sm_90
// CUDA:  llvm.func @flowir_entry_0(
// ARM:   flowir.cpu_features = "+fp-armv8,+neon"
// ARM-SAME: flowir.triple = "aarch64-unknown-linux-gnu"
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.exp ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
