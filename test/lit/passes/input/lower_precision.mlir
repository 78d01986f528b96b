// RUN: flowir-opt %s --linalg-generalize-named-ops --input-lower-precision="precision=int4 full-precision=head" | FileCheck %s
// RUN: flowir-opt %s --linalg-generalize-named-ops --input-lower-precision="precision=bf16" | FileCheck %s --check-prefix=BF16
// RUN: flowir-opt %s --linalg-generalize-named-ops --input-lower-precision | FileCheck %s --check-prefix=F32

// CHECK: flowir.layers = [{bytes = 108 : i64, kind = "product", layer = "up", precision = "int4", weight_error = 0.0{{.*}}layer = "head", precision = "f32"
// F32-NOT: {{flowir.layers|bf16|i8}}

// A depth of 40 is filled up to two groups.
// CHECK-LABEL: func @main
// CHECK-DAG: arith.constant {{.*}} : tensor<3x2x32xi4>
// CHECK-DAG: arith.constant {{.*}} : tensor<3x2xbf16>
// CHECK: tensor.pad %arg0 low[0, 0] high[0, 24]
// CHECK: arith.fptosi
// CHECK-NEXT: arith.trunci {{.*}} to i8
// CHECK: ins({{.*}} : tensor<5x2x32xf32>, tensor<3x2x32xf32>)
// CHECK: ins({{.*}} : tensor<5x40xf32>, tensor<40x3xf32>)

// BF16: arith.truncf
// BF16: ins({{.*}} : tensor<5x40xbf16>, tensor<3x40xbf16>) outs({{.*}} : tensor<5x3xf32>)
func.func @main(%x: tensor<5x40xf32>, %y: tensor<5x3xf32>) -> tensor<5x3xf32> {
  %up = arith.constant dense<2.0> : tensor<40x3xf32>
  %head = arith.constant dense<3.0> : tensor<40x3xf32>
  %a = linalg.matmul ins(%x, %up : tensor<5x40xf32>, tensor<40x3xf32>) outs(%y : tensor<5x3xf32>) -> tensor<5x3xf32> loc("up")
  %b = linalg.matmul ins(%x, %head : tensor<5x40xf32>, tensor<40x3xf32>) outs(%a : tensor<5x3xf32>) -> tensor<5x3xf32> loc("head")
  return %b : tensor<5x3xf32>
}
