// RUN: flowir-opt %s --linalg-generalize-named-ops --input-fold-constants=small=8 --input-inline-inputs --flowir-simplify | FileCheck %s

#id = affine_map<(i) -> (i)>
#both = affine_map<(i, j) -> (i, j)>

// CHECK-LABEL: @transpose_slice_reshape
// CHECK-NEXT: %[[C:.*]] = arith.constant dense<[2, 5, 3, 6]>
// CHECK-NEXT: return %[[C]]
func.func @transpose_slice_reshape() -> tensor<4xi32> {
  %w = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %e = tensor.empty() : tensor<3x2xi32>
  %t = linalg.transpose ins(%w : tensor<2x3xi32>) outs(%e : tensor<3x2xi32>) permutation = [1, 0]
  %s = tensor.extract_slice %t[1, 0] [2, 2] [1, 1] : tensor<3x2xi32> to tensor<2x2xi32>
  %r = tensor.collapse_shape %s [[0, 1]] : tensor<2x2xi32> into tensor<4xi32>
  return %r : tensor<4xi32>
}

// The arithmetic is folded, and the broadcast is not.
// CHECK-LABEL: @broadcast_stays
// CHECK-NEXT: %[[C:.*]] = arith.constant dense<[2, 4]> : tensor<2xi32>
// CHECK: linalg.generic {{.*}} ins(%[[C]] :
// CHECK-NOT: arith.addi
func.func @broadcast_stays() -> tensor<3x2xi32> {
  %w = arith.constant dense<[1, 2]> : tensor<2xi32>
  %e = tensor.empty() : tensor<3x2xi32>
  %b = linalg.broadcast ins(%w : tensor<2xi32>) outs(%e : tensor<3x2xi32>) dimensions = [0]
  %r = linalg.add ins(%b, %b : tensor<3x2xi32>, tensor<3x2xi32>) outs(%e : tensor<3x2xi32>) -> tensor<3x2xi32>
  return %r : tensor<3x2xi32>
}

// CHECK-LABEL: @splats_and_scalars
// CHECK-DAG: %[[TWO:.*]] = arith.constant 2.0{{.*}} : f32
// CHECK-DAG: %[[TENTH:.*]] = arith.constant 1.0{{0*}}e-01 : f32
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<100xf32>)
// CHECK: arith.mulf %{{.*}}, %[[TWO]]
// CHECK-NEXT: arith.addf %{{.*}}, %[[TENTH]]
func.func @splats_and_scalars(%x: tensor<100xf32>) -> tensor<100xf32> {
  %twos = arith.constant dense<2.0> : tensor<100xf32>
  %tenth = arith.constant 0.1 : f64
  %r = linalg.generic {indexing_maps = [#id, #id, #id], iterator_types = ["parallel"]}
      ins(%x, %twos : tensor<100xf32>, tensor<100xf32>) outs(%x : tensor<100xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %narrow = arith.truncf %tenth : f64 to f32
    %product = arith.mulf %a, %b : f32
    %sum = arith.addf %product, %narrow : f32
    linalg.yield %sum : f32
  } -> tensor<100xf32>
  return %r : tensor<100xf32>
}

// CHECK-LABEL: @gather_with_asserts
// CHECK-DAG: arith.constant dense<[30, 10]>
// CHECK: cf.assert
// CHECK-NOT: cf.assert
func.func @gather_with_asserts() -> (tensor<2xi32>, tensor<2xi32>) {
  %c3 = arith.constant 3 : index
  %table = arith.constant dense<[10, 20, 30]> : tensor<3xi32>
  %good = arith.constant dense<[2, 0]> : tensor<2xindex>
  %bad = arith.constant dense<[2, 3]> : tensor<2xindex>
  %e = tensor.empty() : tensor<2xi32>
  %folds = linalg.map ins(%good : tensor<2xindex>) outs(%e : tensor<2xi32>) (%i: index, %out: i32) {
    %ok = arith.cmpi ult, %i, %c3 : index
    cf.assert %ok, "too large"
    %v = tensor.extract %table[%i] : tensor<3xi32>
    linalg.yield %v : i32
  }
  %fails = linalg.map ins(%bad : tensor<2xindex>) outs(%e : tensor<2xi32>) (%i: index, %out: i32) {
    %ok = arith.cmpi ult, %i, %c3 : index
    cf.assert %ok, "too large"
    %v = tensor.extract %table[%i] : tensor<3xi32>
    linalg.yield %v : i32
  }
  return %folds, %fails : tensor<2xi32>, tensor<2xi32>
}

// CHECK-LABEL: @too_large
// CHECK: arith.cmpi
func.func @too_large() -> tensor<3x3xi1> {
  %e = tensor.empty() : tensor<3x3xi1>
  %r = linalg.generic {indexing_maps = [#both], iterator_types = ["parallel", "parallel"]} outs(%e : tensor<3x3xi1>) {
  ^bb0(%out: i1):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %causal = arith.cmpi sle, %j, %i : index
    linalg.yield %causal : i1
  } -> tensor<3x3xi1>
  return %r : tensor<3x3xi1>
}

// CHECK-LABEL: @not_bit_exact
// CHECK: math.exp
func.func @not_bit_exact() -> tensor<2xf32> {
  %w = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %r = linalg.exp ins(%w : tensor<2xf32>) outs(%w : tensor<2xf32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}

// CHECK-LABEL: @sum_of_a_weight
// CHECK-NOT: linalg
// CHECK: arith.constant dense<[13, 27]>
func.func @sum_of_a_weight() -> tensor<2xi32> {
  %w = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %start = arith.constant dense<[10, 20]> : tensor<2xi32>
  %r = linalg.reduce { arith.addi } ins(%w : tensor<2x2xi32>) outs(%start : tensor<2xi32>) dimensions = [1]
  return %r : tensor<2xi32>
}
