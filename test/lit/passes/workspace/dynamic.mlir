// RUN: flowir-opt %s --split-input-file --allocate-workspace | FileCheck %s

// CHECK-LABEL: func @unbounded.workspace_size(%{{.*}}: index) -> index attributes {mem.size_function}
// CHECK:         arith.mulsi_extended
// CHECK-LABEL: func @unbounded(
// CHECK-SAME:    bytes = @unbounded.workspace_size, inputs = [array<i64: 0, 1>]
// CHECK-NOT:     memref.alloc
// CHECK:         mem.view %{{.*}}] (%[[N:.*]], %[[N]])
func.func @unbounded(%x: memref<4x?xf32>) {
  %c1 = arith.constant 1 : index
  %n = memref.dim %x, %c1 : memref<4x?xf32>
  %square = memref.alloc(%n, %n) : memref<?x?xf32>
  memref.dealloc %square : memref<?x?xf32>
  return
}

// -----

// A bound holds for calls from outside only, so callers in the module get a copy.
// CHECK-LABEL: func private @bounded.unbounded(
// CHECK-SAME:    bytes = @bounded.unbounded.workspace_size
// CHECK-LABEL: func @bounded(
// CHECK-SAME:    bytes = 1600 :
func.func @bounded(%x: memref<?xf32> {flowir.bounds = array<i64: 20>}) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %square = memref.alloc(%n, %n) : memref<?x?xf32>
  memref.dealloc %square : memref<?x?xf32>
  return
}

// CHECK-LABEL: func @beyond(
// CHECK-SAME:    bytes = 6400 :
// CHECK:         call @bounded.unbounded(
func.func @beyond(%x: memref<40xf32>) {
  %any = memref.cast %x : memref<40xf32> to memref<?xf32>
  call @bounded(%any) : (memref<?xf32>) -> ()
  return
}

// -----

// A size that changes from one iteration to the next gets room for the largest.
// CHECK-LABEL: func @triangle(
// CHECK-SAME:    bytes = 448 :
func.func @triangle() {
  %c1 = arith.constant 1 : index
  %c101 = arith.constant 101 : index
  scf.for %i = %c1 to %c101 step %c1 {
    %row = memref.alloc(%i) : memref<?xf32>
    memref.dealloc %row : memref<?xf32>
  }
  return
}

// -----

// CHECK-LABEL: func @tiles(
// CHECK-SAME:    bytes = 128 :
func.func @tiles(%x: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  scf.for %i = %c0 to %n step %c32 {
    %size = affine.min affine_map<(i)[n] -> (n - i, 32)>(%i)[%n]
    %tile = memref.alloc(%size) : memref<?xf32>
    memref.dealloc %tile : memref<?xf32>
  }
  return
}
