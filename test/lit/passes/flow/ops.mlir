// RUN: flowir-opt %s --verify-roundtrip | FileCheck %s

// CHECK-LABEL: flow.executable @first(%arg0: tensor<?xf32>, %arg1: f32) -> (tensor<?xf32> {flow.reusable = array<i64: 0>}) {
// CHECK-NEXT: flow.return %arg0 : tensor<?xf32>
flow.executable @first(%x: tensor<?xf32>, %s: f32) -> (tensor<?xf32> {flow.reusable = array<i64: 0>}) {
  flow.return %x : tensor<?xf32>
}

func.func private @external(memref<?xf32>, memref<4xf32>) attributes {flow.external = "blas"}

// CHECK-LABEL: @tensors
func.func @tensors(%a: tensor<?xf32>, %s: f32, %n: index) -> tensor<4xf32> {
  // CHECK: %0:2 = flow.dispatch_region(%arg3 = %arg0 : tensor<?xf32>, %arg4 = %arg1 : f32) -> (tensor<?xf32>, tensor<4xf32>) dims(%arg2) tied [0, -1] attributes {note} {
  %r:2 = flow.dispatch_region(%x = %a : tensor<?xf32>, %y = %s : f32)
      -> (tensor<?xf32>, tensor<4xf32>) dims(%n) tied [0, -1] attributes {note} {
    %t = tensor.splat %y : tensor<4xf32>
    flow.return %x, %t : tensor<?xf32>, tensor<4xf32>
  }
  // CHECK: flow.dispatch_region() {
  flow.dispatch_region() {
    flow.return
  }
  // CHECK: flow.dispatch @first(%0#0, %arg1) : (tensor<?xf32>, f32) -> tensor<?xf32> dims(%arg2) tied [0]
  %d = flow.dispatch @first(%r#0, %s) : (tensor<?xf32>, f32) -> tensor<?xf32> dims(%n) tied [0]
  // CHECK: flow.external_call @external(%1) : (tensor<?xf32>) -> tensor<4xf32>{{$}}
  %e = flow.external_call @external(%d) : (tensor<?xf32>) -> tensor<4xf32>
  return %e : tensor<4xf32>
}

// CHECK-LABEL: @buffers
func.func @buffers(%a: memref<?xf32>, %s: f32, %r: memref<8xf32>) -> index {
  // CHECK: flow.launch @first ins(%arg0, %arg1 : memref<?xf32>, f32) outs(%arg2 : memref<8xf32>)
  flow.launch @first ins(%a, %s : memref<?xf32>, f32) outs(%r : memref<8xf32>)
  // CHECK: flow.worker_id : index
  %w = flow.worker_id : index
  return %w : index
}
