// RUN: flowir-opt %s --partition-for-backends | FileCheck %s
// RUN: flowir-opt %s --partition-for-backends="backends=blas options=blas.min-flops=1000" \
// RUN:   | FileCheck %s --check-prefix=SMALL

// The fill, the transpose and the bias all go with the product.
// CHECK:      func.func private @blas.matmul_0(
// CHECK-DAG:    linalg.transpose
// CHECK-DAG:    linalg.fill
// CHECK:        linalg.matmul
// CHECK:        linalg.add
// CHECK:      func.func private @c.elementwise_0(
// CHECK:        linalg.exp
// CHECK:      func.func private @c.reduction_0(
// CHECK:        linalg.reduce
// CHECK:      func.func @main(
// CHECK-NEXT:   call @blas_0(
// CHECK-NEXT:   call @c_0(
// CHECK-NEXT:   return
// SMALL-NOT: call
func.func @main(%x: tensor<2x3xf32>, %w: tensor<4x3xf32>, %b: tensor<2x4xf32>) -> tensor<2xf32> {
  %zero = arith.constant 0.0 : f32
  %e0 = tensor.empty() : tensor<3x4xf32>
  %e1 = tensor.empty() : tensor<2x4xf32>
  %t = linalg.transpose ins(%w : tensor<4x3xf32>) outs(%e0 : tensor<3x4xf32>) permutation = [1, 0]
  %f = linalg.fill ins(%zero : f32) outs(%e1 : tensor<2x4xf32>) -> tensor<2x4xf32>
  %p = linalg.matmul ins(%x, %t : tensor<2x3xf32>, tensor<3x4xf32>) outs(%f : tensor<2x4xf32>) -> tensor<2x4xf32>
  %s = linalg.add ins(%p, %b : tensor<2x4xf32>, tensor<2x4xf32>) outs(%e1 : tensor<2x4xf32>) -> tensor<2x4xf32>
  %y = linalg.exp ins(%s : tensor<2x4xf32>) outs(%e1 : tensor<2x4xf32>) -> tensor<2x4xf32>
  %zeros = arith.constant dense<0.0> : tensor<2xf32>
  %r = linalg.reduce { arith.addf } ins(%y : tensor<2x4xf32>) outs(%zeros : tensor<2xf32>) dimensions = [1]
  return %r : tensor<2xf32>
}
