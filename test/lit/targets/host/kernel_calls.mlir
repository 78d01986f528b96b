// RUN: flowir-opt %s --host-lower-kernel-calls | FileCheck %s

// CHECK-LABEL: func.func private @kernel(
// CHECK-SAME:    %{{.*}}: !llvm.ptr, %[[ROWS:.*]]: index, %{{.*}}: f32)
// CHECK-SAME:    "noinline"
// CHECK:         %[[BEGAN:.*]] = call @flowir_kernel_begin()
// CHECK:         memref.view {{.*}}[%[[ROWS]]] : memref<?xi8> to memref<?x4xf32>
// CHECK:         call @flowir_kernel_end(%{{.*}}, %[[BEGAN]])
func.func private @kernel(%x: memref<?x4xf32>, %s: f32) attributes {flow.kernel} {
  linalg.fill ins(%s : f32) outs(%x : memref<?x4xf32>)
  return
}

// CHECK: llvm.mlir.global extern_weak @vendor_context
// CHECK: func.func private @vendor(!llvm.ptr, !llvm.ptr) -> !llvm.ptr
func.func private @vendor(memref<?x4xf32>, f32) attributes {flow.external = "vendor"}

// CHECK-LABEL: func.func @main(
// CHECK:         %[[WORDS:.*]] = llvm.alloca
// CHECK:         call @kernel({{.*}}) : (!llvm.ptr, index, f32) -> ()
// CHECK-COUNT-4: llvm.store
// CHECK:         %[[MESSAGE:.*]] = call @vendor(%{{.*}}, %[[WORDS]])
// CHECK:         call @flowir_fail(%[[MESSAGE]])
func.func @main(%x: memref<?x4xf32>, %s: f32) {
  call @kernel(%x, %s) : (memref<?x4xf32>, f32) -> ()
  call @vendor(%x, %s) : (memref<?x4xf32>, f32) -> ()
  return
}
