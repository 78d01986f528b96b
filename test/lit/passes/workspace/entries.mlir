// RUN: flowir-opt %s --split-input-file --allocate-workspace --allocate-workspace | FileCheck %s

// Two entries share a kernel whose scratch grows with its argument. Each pays for its own shapes.
// CHECK-LABEL: func private @kernel.workspace_size(%{{.*}}: index) -> index
// CHECK-LABEL: func private @kernel(
// CHECK-SAME:    %[[X:.*]]: memref<?xf32>, %[[WS:.*]]: !mem.workspace)
// CHECK-SAME:    bytes = @kernel.workspace_size, inputs = [array<i64: 0, 0>]
// CHECK:         %[[NEED:.*]] = call @kernel.workspace_size(
// CHECK:         %[[GIVEN:.*]] = mem.size %[[WS]]
// CHECK:         %[[OK:.*]] = arith.cmpi uge, %[[GIVEN]], %[[NEED]]
// CHECK:         cf.assert %[[OK]], "the workspace of @kernel is too small"
// CHECK:         mem.view %[[WS]]
// CHECK-NOT:     memref.dealloc
func.func private @kernel(%x: memref<?xf32>) attributes {flow.kernel} {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %scratch = memref.alloc(%n) : memref<?xf32>
  memref.copy %x, %scratch : memref<?xf32> to memref<?xf32>
  memref.dealloc %scratch : memref<?xf32>
  return
}

// CHECK-LABEL: func @small(
// CHECK-SAME:    bytes = 64 :
// CHECK:         %[[PART:.*]] = mem.slice
// CHECK-NEXT:    call @kernel(%{{.*}}, %[[PART]])
func.func @small(%x: memref<10xf32>) {
  %any = memref.cast %x : memref<10xf32> to memref<?xf32>
  call @kernel(%any) : (memref<?xf32>) -> ()
  return
}

// CHECK-LABEL: func @large(
// CHECK-SAME:    bytes = 4032 :
func.func @large(%x: memref<1000xf32>) {
  %any = memref.cast %x : memref<1000xf32> to memref<?xf32>
  call @kernel(%any) : (memref<?xf32>) -> ()
  return
}

// CHECK-LABEL: func @needs_nothing(%{{[a-z0-9]*}}: memref<4xf32>) {
// CHECK-NEXT:    return
func.func @needs_nothing(%x: memref<4xf32>) {
  return
}

// -----

// A chain of calls: each level adds only what is live across its call.
// CHECK-LABEL: func private @leaf(!mem.workspace)
// CHECK-SAME:    bytes = 1000 :
func.func private @leaf() attributes {mem.need = {bytes = 1000}}

// CHECK-LABEL: func @middle(
// CHECK-SAME:    bytes = 1280 :
// CHECK-NOT:     memref.alloc
func.func @middle(%x: memref<64xf32>) {
  %live = memref.alloc() : memref<64xf32>
  memref.copy %x, %live : memref<64xf32> to memref<64xf32>
  call @leaf() : () -> ()
  memref.copy %live, %x : memref<64xf32> to memref<64xf32>
  memref.dealloc %live : memref<64xf32>
  return
}

// The buffer is dead at the call, although it is freed later.
// CHECK-LABEL: func @top(
// CHECK-SAME:    bytes = 1280 :
func.func @top(%x: memref<64xf32>) {
  %dead = memref.alloc() : memref<64xf32>
  memref.copy %x, %dead : memref<64xf32> to memref<64xf32>
  call @middle(%x) : (memref<64xf32>) -> ()
  memref.dealloc %dead : memref<64xf32>
  return
}

// -----

// Functions of an external code generator only pass on what they are given.
// CHECK-LABEL: func private @library(memref<?x?xf32>, index, !mem.workspace)
// CHECK-SAME:    alignment = 256
func.func private @library(memref<?x?xf32>, index) attributes {
  flow.external = "blas",
  mem.need = {bytes = affine_map<()[m, n, k] -> (m * k * 4, n)>, alignment = 256}
}

// CHECK-LABEL: func private @composite(
// CHECK-SAME:    %[[WS:[a-z0-9]*]]: !mem.workspace)
// CHECK-NOT:     memref.alloc
// CHECK:         mem.slice %[[WS]]
func.func private @composite(%x: memref<?x?xf32>) attributes {flow.external = "blas"} {
  %k = arith.constant 10 : index
  call @library(%x, %k) : (memref<?x?xf32>, index) -> ()
  return
}

// CHECK-LABEL: func @offloads(
// CHECK-SAME:    alignment = 256 : i64, bytes = 512 :
func.func @offloads(%x: memref<7x3xf32>) {
  %any = memref.cast %x : memref<7x3xf32> to memref<?x?xf32>
  call @composite(%any) : (memref<?x?xf32>) -> ()
  return
}

// -----

// CHECK-LABEL: func @declares(
// CHECK-SAME:    bytes = 256 :
// CHECK-NOT:     mem.scratch
// CHECK-NOT:     memref.alloc
// CHECK:         return
func.func @declares(%x: memref<64xf32>) attributes {mem.need = {bytes = 256}} {
  %c0 = arith.constant 0 : index
  %scratch = mem.scratch
  %view = mem.view %scratch[%c0] : memref<64xf32>
  memref.copy %x, %view : memref<64xf32> to memref<64xf32>
  return
}
