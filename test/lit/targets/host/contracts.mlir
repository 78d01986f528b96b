// RUN: not flowir-opt %s --check-phase=phase=flow 2>&1 | FileCheck %s --check-prefix=FLOW
// RUN: not flowir-opt %s --flowir-cpu-pipeline=stop=flow --check-phase=phase=buffers 2>&1 | FileCheck %s --check-prefix=BUFFERS
// RUN: not flowir-opt %s --flowir-cpu-pipeline=stop=buffers --check-phase=phase=kernels 2>&1 | FileCheck %s --check-prefix=KERNELS

// FLOW:    error: 'linalg.exp' is not supported here: the flow phase
// BUFFERS: error: 'flow.dispatch' is not supported here: the buffers phase
// KERNELS: error: 'flow.{{executable|launch}}' is not supported here: the kernels phase
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.exp ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
