// RUN: flowir-opt %s --host-expand-ops | FileCheck %s --check-prefix=EXPANDED
// RUN: flowir-opt %s --host-expand-ops --host-convert-to-llvm | FileCheck %s

// EXPANDED-NOT: memref.subview
// EXPANDED:     scf.for
// EXPANDED:       memref.store
// CHECK:        llvm.func @fill_row(
// CHECK:          llvm.cond_br
// CHECK:          llvm.store
func.func @fill_row(%x: memref<4x8xf32>, %i: index, %value: f32) {
  %row = memref.subview %x[%i, 0] [1, 8] [1, 1] : memref<4x8xf32> to memref<8xf32, strided<[1], offset: ?>>
  linalg.fill ins(%value : f32) outs(%row : memref<8xf32, strided<[1], offset: ?>>)
  return
}
