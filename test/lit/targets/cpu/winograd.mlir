// RUN: %python -c "print('{-# dialect_resources: {builtin: {w: \"0x04000000' + '0000803F' * 36864 + '\"}} #-}')" > %t
// RUN: cat %s %t | flowir-opt --linalg-generalize-named-ops --cpu-use-winograd | FileCheck %s

!filter = tensor<64x64x3x3xf32>

// CHECK-LABEL: func @large_image
// CHECK: linalg_ext.winograd_transform {{.*}}tensor<1x7x7x6x6x64xf32>
// CHECK: linalg.generic {{.*}}tensor<6x6x64x64xf32>
// CHECK: linalg_ext.winograd_transform {{.*}}tensor<1x28x28x64xf32>
func.func @large_image(%x: tensor<1x64x30x30xf32>, %y: tensor<1x64x28x28xf32>) -> tensor<1x64x28x28xf32> {
  %w = arith.constant dense_resource<w> : !filter
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x64x30x30xf32>, !filter)
         outs(%y : tensor<1x64x28x28xf32>) -> tensor<1x64x28x28xf32>
  return %r : tensor<1x64x28x28xf32>
}

// Fetching four times the weights would cost more than the products that are saved.
// CHECK-LABEL: func @small_image
// CHECK-NOT: winograd_transform
func.func @small_image(%x: tensor<1x64x9x9xf32>, %y: tensor<1x64x7x7xf32>) -> tensor<1x64x7x7xf32> {
  %w = arith.constant dense_resource<w> : !filter
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x64x9x9xf32>, !filter)
         outs(%y : tensor<1x64x7x7xf32>) -> tensor<1x64x7x7xf32>
  return %r : tensor<1x64x7x7xf32>
}
