// RUN: flowir-opt %s --linalg-generalize-named-ops --flow-form-dispatches --cpu-choose-layouts | FileCheck %s

// Channels go last between the convolutions, and stay where they are in the function's result.
// CHECK-LABEL: func @convolutions
// CHECK: flow.return %{{.*}} : tensor<1x6x6x5xf32>
// CHECK: flow.return %{{.*}} : tensor<1x7x4x4xf32>
func.func @convolutions(%x: tensor<1x3x8x8xf32>, %f: tensor<5x3x3x3xf32>, %g: tensor<7x5x3x3xf32>,
                        %a: tensor<1x5x6x6xf32>, %b: tensor<1x7x4x4xf32>) -> tensor<1x7x4x4xf32> {
  %y = linalg.conv_2d_nchw_fchw ins(%x, %f : tensor<1x3x8x8xf32>, tensor<5x3x3x3xf32>)
         outs(%a : tensor<1x5x6x6xf32>) -> tensor<1x5x6x6xf32>
  %z = linalg.conv_2d_nchw_fchw ins(%y, %g : tensor<1x5x6x6xf32>, tensor<7x5x3x3xf32>)
         outs(%b : tensor<1x7x4x4xf32>) -> tensor<1x7x4x4xf32>
  return %z : tensor<1x7x4x4xf32>
}
