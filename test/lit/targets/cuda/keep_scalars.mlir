// RUN: flowir-opt %s --cuda-offload-loops --cuda-keep-scalars-on-device | FileCheck %s

ml_program.global private mutable @length : tensor<index>

// One launch saves the offset and checks it, and the copy's kernel reads it again.
// CHECK-LABEL: func.func @offset(
// CHECK-NOT: memref.load
// CHECK: %[[WORD:.*]] = memref.get_global
// CHECK: gpu.launch
// CHECK: memref.store %{{.*}}, %[[WORD]][]
// CHECK-NOT: gpu.terminator
// CHECK: cf.assert
// CHECK: gpu.launch
// CHECK-NEXT: memref.load %[[WORD]][]
func.func @offset(%length: memref<index>, %rows: memref<4xf32>, %cache: memref<9xf32>) {
  %most = arith.constant 5 : index
  %at = memref.load %length[] : memref<index>
  %fits = arith.cmpi ule, %at, %most : index
  cf.assert %fits, "full"
  %part = memref.subview %cache[%at] [4] [1] : memref<9xf32> to memref<4xf32, strided<[1], offset: ?>>
  memref.copy %rows, %part : memref<4xf32> to memref<4xf32, strided<[1], offset: ?>>
  return
}

// The host needs a size.
// CHECK-LABEL: func.func @size(
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.alloc
func.func @size(%length: memref<index>) -> memref<?xf32> {
  %size = memref.load %length[] : memref<index>
  %new = memref.alloc(%size) : memref<?xf32>
  return %new : memref<?xf32>
}
