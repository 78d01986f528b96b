// RUN: flowir-opt %s --linalg-generalize-named-ops --input-keep-quantized="centre=true" | FileCheck %s

#id = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>

// Signed bytes lie about 0 as they are. The weights -100 and 100 become 28 and 228.
// CHECK-LABEL: func @main
// CHECK: arith.constant dense<"0x1CE41CE4{{.*}} : tensor<64x2xi8>
// CHECK: arith.extsi {{.*}} : i8 to i16
// CHECK: ins({{.*}} : tensor<5x64xi16>, tensor<64x2xi8>)
// CHECK: arith.extsi {{.*}} : i16 to i32
// CHECK: arith.extui {{.*}} : i8 to i32
func.func @main(%x: tensor<5x64xi8>) -> tensor<5x2xi32> {
  %row = arith.constant dense<[-100, 100]> : tensor<2xi8>
  %empty = tensor.empty() : tensor<64x2xi8>
  %w = linalg.generic {indexing_maps = [#column, #id], iterator_types = ["parallel", "parallel"]}
      ins(%row : tensor<2xi8>) outs(%empty : tensor<64x2xi8>) {
  ^bb0(%in: i8, %out: i8):
    linalg.yield %in : i8
  } -> tensor<64x2xi8>
  %zeros = arith.constant dense<0> : tensor<5x2xi32>
  %y = linalg.matmul ins(%x, %w : tensor<5x64xi8>, tensor<64x2xi8>) outs(%zeros : tensor<5x2xi32>) -> tensor<5x2xi32>
  return %y : tensor<5x2xi32>
}
