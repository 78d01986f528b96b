// RUN: flowir-opt %s --input-normalize | FileCheck %s

// CHECK-LABEL: @elementwise
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 :
// CHECK: arith.cmpf olt, {{.*}} : f32
func.func @elementwise(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xi1> {
  %r = arith.cmpf olt, %a, %b : tensor<?xf32>
  return %r : tensor<?xi1>
}

// The two tensors may differ in size.
// CHECK-LABEL: @select_on_a_scalar
// CHECK-NEXT: arith.select %arg0, %arg1, %arg2
func.func @select_on_a_scalar(%c: i1, %a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %r = arith.select %c, %a, %b : tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @softmax
// CHECK: arith.maximumf
// CHECK: math.exp
// CHECK: arith.divf
func.func @softmax(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %r = linalg.softmax dimension(1) ins(%x : tensor<2x8xf32>) outs(%x : tensor<2x8xf32>) -> tensor<2x8xf32>
  return %r : tensor<2x8xf32>
}

// CHECK-LABEL: @constant_pad
// CHECK-NEXT: %[[ONE:.*]] = arith.constant 1.0
// CHECK-NEXT: tensor.pad
// CHECK: tensor.yield %[[ONE]]
func.func @constant_pad(%x: tensor<2xf32>) -> tensor<5xf32> {
  %r = tensor.pad %x low[1] high[2] {
  ^bb0(%i: index):
    %one = arith.constant 1.0 : f32
    tensor.yield %one : f32
  } : tensor<2xf32> to tensor<5xf32>
  return %r : tensor<5xf32>
}

// CHECK-LABEL: @computed_pad
// CHECK: linalg.index 0
// CHECK: tensor.insert_slice %arg0 into {{.*}}[1] [2] [1]
func.func @computed_pad(%x: tensor<2xindex>) -> tensor<5xindex> {
  %r = tensor.pad %x low[1] high[2] {
  ^bb0(%i: index):
    tensor.yield %i : index
  } : tensor<2xindex> to tensor<5xindex>
  return %r : tensor<5xindex>
}

// CHECK-LABEL: @forall_on_tensors
// CHECK: scf.for {{.*}} iter_args(%[[OUT:.*]] = %arg1)
// CHECK-NEXT: tensor.insert_slice %arg0 into %[[OUT]]
func.func @forall_on_tensors(%row: tensor<4xf32>, %out: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %r = scf.forall (%i) in (3) shared_outs(%o = %out) -> tensor<3x4xf32> {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %o[%i, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<3x4xf32>
    }
  }
  return %r : tensor<3x4xf32>
}

// CHECK-LABEL: @forall_on_buffers
// CHECK-NEXT: scf.forall
func.func @forall_on_buffers(%m: memref<3xindex>) {
  scf.forall (%i) in (3) {
    memref.store %i, %m[%i] : memref<3xindex>
  }
  return
}

// CHECK-LABEL: @affine_and_index
// CHECK: arith.addi
// CHECK: arith.cmpi ult
func.func @affine_and_index(%i: index) -> i1 {
  %next = affine.apply affine_map<(i) -> (i + 1)>(%i)
  %r = index.cmp ult(%i, %next)
  return %r : i1
}

// CHECK-LABEL: @lowers_tosa
// CHECK: linalg.generic
// CHECK: math.tanh
func.func @lowers_tosa(%x: tensor<4xf32>) -> tensor<4xf32> {
  %r = tosa.tanh %x : (tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
