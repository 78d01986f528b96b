// RUN: flowir-opt %s --cuda-inline-pads | FileCheck %s

// CHECK: tensor.pad
// CHECK: } {flow.inline}
func.func @main(%x: tensor<4xf32>, %fill: f32) -> tensor<6xf32> {
  %y = tensor.pad %x low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %fill : f32
  } : tensor<4xf32> to tensor<6xf32>
  return %y : tensor<6xf32>
}
