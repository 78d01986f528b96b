// RUN: flowir-opt %s --linalg-generalize-named-ops --input-resolve-shapes --flowir-simplify | FileCheck %s

// One guard serves both ops, and every size is the first argument's.
// CHECK-LABEL: @sizes_agree
// CHECK-DAG: %[[A:.*]] = tensor.dim %arg0
// CHECK-DAG: %[[B:.*]] = tensor.dim %arg1
// CHECK: %[[SAME:.*]] = arith.cmpi eq, %[[A]], %[[B]]
// CHECK-NEXT: cf.assert %[[SAME]], "shapes do not agree: dimension 0 of operand 1
// CHECK-NOT: cf.assert
// CHECK: return %{{.*}}, %[[A]]
func.func @sizes_agree(%a: tensor<?xf32>, %b: tensor<?xf32>) -> (tensor<?xf32>, index) {
  %c0 = arith.constant 0 : index
  %sum = linalg.add ins(%a, %b : tensor<?xf32>, tensor<?xf32>) outs(%a : tensor<?xf32>) -> tensor<?xf32>
  %product = linalg.mul ins(%b, %sum : tensor<?xf32>, tensor<?xf32>) outs(%b : tensor<?xf32>) -> tensor<?xf32>
  %n = tensor.dim %product, %c0 : tensor<?xf32>
  return %product, %n : tensor<?xf32>, index
}

// CHECK-LABEL: @facts_stay_in_their_branch
// CHECK: scf.if
// CHECK: cf.assert {{.*}} "inside"
// CHECK: cf.assert {{.*}} "after"
func.func @facts_stay_in_their_branch(%c: i1, %a: index, %b: index) {
  %same = arith.cmpi eq, %a, %b : index
  scf.if %c {
    cf.assert %same, "inside"
  }
  cf.assert %same, "after"
  return
}

// CHECK-LABEL: @window_fits
// CHECK: cf.assert {{.*}} "dimension 0 of operand 0 is too small for its index"
func.func @window_fits(%x: tensor<?xf32>, %w: tensor<3xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %r = linalg.conv_1d ins(%x, %w : tensor<?xf32>, tensor<3xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// The loop's own index needs no guard. The index that it reads does.
// CHECK-LABEL: @index_from_data
// CHECK: scf.for
// CHECK-NEXT: tensor.extract %arg0
// CHECK: cf.assert {{.*}} "index of tensor.extract is out of range"
// CHECK: tensor.extract %arg1
func.func @index_from_data(%where: tensor<?xindex>, %x: tensor<8xf32>, %start: f32) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %where, %c0 : tensor<?xindex>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%total = %start) -> f32 {
    %at = tensor.extract %where[%i] : tensor<?xindex>
    %v = tensor.extract %x[%at] : tensor<8xf32>
    %sum = arith.addf %total, %v : f32
    scf.yield %sum : f32
  }
  return %r : f32
}

// The inferred size is the quotient of two polynomials.
// CHECK-LABEL: @reshape
// CHECK-NOT: cf.assert
// CHECK: tensor.expand_shape %arg0 {{\[}}[0], [1, 2]] output_shape [%{{.*}}, 3, 4]
// CHECK-NOT: tensor.reshape
func.func @reshape(%x: tensor<?x12xf32>) -> tensor<?x3x4xf32> {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c12 = arith.constant 12 : index
  %n = tensor.dim %x, %c0 : tensor<?x12xf32>
  %count = arith.muli %n, %c12 : index
  %known = arith.muli %n, %c4 : index
  %inferred = arith.divsi %count, %known : index
  %shape = tensor.from_elements %n, %inferred, %c4 : tensor<3xindex>
  %r = tensor.reshape %x(%shape) : (tensor<?x12xf32>, tensor<3xindex>) -> tensor<?x3x4xf32>
  return %r : tensor<?x3x4xf32>
}

// CHECK-LABEL: @reshape_from_data
// CHECK: cf.assert {{.*}} "a tensor would have a negative size"
// CHECK: cf.assert {{.*}} "a tensor would have more than 2^48 elements"
// CHECK: cf.assert {{.*}} "tensor.reshape would change the number of elements"
// CHECK: tensor.expand_shape
func.func @reshape_from_data(%x: tensor<?xf32>, %shape: tensor<2xi32>) -> tensor<?x?xf32> {
  %r = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}

#rows = affine_map<(i, j) -> (i, j)>

// CHECK-LABEL: @broadcast_of_an_equal_size
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<?xf32>)
// CHECK-NOT: tensor.extract
func.func @broadcast_of_an_equal_size(%x: tensor<?xf32>) -> tensor<3x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %e = tensor.empty(%n) : tensor<3x?xf32>
  %r = linalg.generic {indexing_maps = [#rows], iterator_types = ["parallel", "parallel"]} outs(%e : tensor<3x?xf32>) {
  ^bb0(%out: f32):
    %j = linalg.index 1 : index
    %is_one = arith.cmpi eq, %n, %c1 : index
    %at = arith.select %is_one, %c0, %j : index
    %v = tensor.extract %x[%at] : tensor<?xf32>
    linalg.yield %v : f32
  } -> tensor<3x?xf32>
  return %r : tensor<3x?xf32>
}

// CHECK-LABEL: @broadcast_of_an_unknown_size
// CHECK: arith.select
// CHECK-NEXT: tensor.extract
func.func @broadcast_of_an_unknown_size(%x: tensor<?xf32>, %e: tensor<3x?xf32>) -> tensor<3x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %r = linalg.generic {indexing_maps = [#rows], iterator_types = ["parallel", "parallel"]} outs(%e : tensor<3x?xf32>) {
  ^bb0(%out: f32):
    %j = linalg.index 1 : index
    %is_one = arith.cmpi eq, %n, %c1 : index
    %at = arith.select %is_one, %c0, %j : index
    %v = tensor.extract %x[%at] : tensor<?xf32>
    linalg.yield %v : f32
  } -> tensor<3x?xf32>
  return %r : tensor<3x?xf32>
}

// i + 1 may wrap around.
// CHECK-LABEL: @order_that_may_wrap
// CHECK: cf.assert
func.func @order_that_may_wrap(%i: index) {
  %c1 = arith.constant 1 : index
  %next = arith.addi %i, %c1 : index
  %grows = arith.cmpi sgt, %next, %i : index
  cf.assert %grows, "wrapped"
  return
}
