// RUN: flowir-opt %s --place-buffers=results=out-params --host-add-entry-points | FileCheck %s

// The result is an out-param of a dynamic size, so its shape function is wrapped too.
// CHECK:       func.func private @main(
// CHECK-LABEL: func.func @flowir_entry_0(
// CHECK-SAME:    %[[WORDS:.*]]: !llvm.ptr, %[[RESULTS:.*]]: !llvm.ptr)
// CHECK:         %[[X:.*]] = memref.view {{.*}} to memref<?xf32>
// CHECK:         llvm.getelementptr %[[WORDS]][2]
// CHECK:         %[[FLAG:.*]] = arith.trunci {{.*}} to i1
// CHECK:         %[[OUT:.*]] = memref.view {{.*}} to memref<?xf32>
// CHECK:         %[[SCALAR:.*]] = call @main(%[[X]], %[[FLAG]], %[[OUT]])
// CHECK:         %[[WORD:.*]] = arith.extui %[[SCALAR]] : i1 to i64
// CHECK:         llvm.store %[[WORD]]
// CHECK-LABEL: func.func @flowir_entry_0_shapes(
// CHECK:         call @main.shape(
func.func @main(%x: tensor<?xf32>, %flag: i1) -> (tensor<?xf32>, i1) {
  return %x, %flag : tensor<?xf32>, i1
}

// CHECK-LABEL: func.func @flowir_entry_1(
// CHECK:         call @fresh()
// CHECK:         call @flowir_hand_over(
func.func @fresh() -> memref<4xf32> {
  %buffer = memref.alloc() : memref<4xf32>
  return %buffer : memref<4xf32>
}
