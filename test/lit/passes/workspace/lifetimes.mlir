// RUN: flowir-opt %s --split-input-file --allocate-workspace | FileCheck %s

// A view keeps its source alive.
// CHECK-LABEL: func @view(
// CHECK-SAME:    bytes = 320 :
func.func @view(%x: memref<16xf32>) {
  %a = memref.alloc() : memref<64xf32>
  %part = memref.subview %a[0] [16] [1] : memref<64xf32> to memref<16xf32, strided<[1]>>
  memref.copy %x, %part : memref<16xf32> to memref<16xf32, strided<[1]>>
  %b = memref.alloc() : memref<16xf32>
  memref.copy %x, %b : memref<16xf32> to memref<16xf32>
  memref.copy %part, %x : memref<16xf32, strided<[1]>> to memref<16xf32>
  return
}

// -----

// What a loop reads early is needed again in the next iteration.
// CHECK-LABEL: func @loop(
// CHECK-SAME:    bytes = 128 :
func.func @loop(%x: memref<16xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %outer = memref.alloc() : memref<16xf32>
  memref.copy %x, %outer : memref<16xf32> to memref<16xf32>
  scf.for %i = %c0 to %n step %c1 {
    memref.copy %outer, %x : memref<16xf32> to memref<16xf32>
    %inner = memref.alloc() : memref<16xf32>
    memref.copy %x, %inner : memref<16xf32> to memref<16xf32>
    memref.dealloc %inner : memref<16xf32>
  }
  memref.dealloc %outer : memref<16xf32>
  return
}

// -----

// CHECK-LABEL: func @loop_of_blocks(
// CHECK-SAME:    bytes = 128 :
func.func @loop_of_blocks(%x: memref<16xf32>, %again: i1) {
  %outer = memref.alloc() : memref<16xf32>
  memref.copy %x, %outer : memref<16xf32> to memref<16xf32>
  cf.br ^head
^tail:
  %inner = memref.alloc() : memref<16xf32>
  memref.copy %x, %inner : memref<16xf32> to memref<16xf32>
  memref.dealloc %inner : memref<16xf32>
  cf.br ^head
^head:
  memref.copy %outer, %x : memref<16xf32> to memref<16xf32>
  cf.cond_br %again, ^tail, ^exit
^exit:
  return
}

// -----

// Both the temporaries of two branches and what they yield share bytes.
// CHECK-LABEL: func @branches(
// CHECK-SAME:    bytes = 512 : i64, lower_bound = 512 :
// CHECK-NOT:     memref.alloc
// CHECK-NOT:     memref.dealloc
// CHECK:         return
func.func @branches(%which: i1, %x: memref<64xf32>) {
  %r = scf.if %which -> memref<64xf32> {
    %t = memref.alloc() : memref<64xf32>
    %a = memref.alloc() : memref<64xf32>
    memref.copy %t, %a : memref<64xf32> to memref<64xf32>
    memref.dealloc %t : memref<64xf32>
    scf.yield %a : memref<64xf32>
  } else {
    %u = memref.alloc() : memref<64xf32>
    %b = memref.alloc() : memref<64xf32>
    memref.copy %u, %b : memref<64xf32> to memref<64xf32>
    memref.dealloc %u : memref<64xf32>
    scf.yield %b : memref<64xf32>
  }
  memref.copy %r, %x : memref<64xf32> to memref<64xf32>
  memref.dealloc %r : memref<64xf32>
  return
}

// -----

// A buffer that is carried to the next iteration alternates between two copies.
// CHECK-LABEL: func @carried(
// CHECK-SAME:    bytes = 192 :
// CHECK:         iter_args(%[[OLD:[a-z0-9]*]] =
// CHECK:           memref.extract_aligned_pointer_as_index %[[OLD]]
// CHECK-NOT:     memref.dealloc
// CHECK:         return
func.func @carried(%x: memref<16xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %first = memref.alloc() : memref<16xf32>
  memref.copy %x, %first : memref<16xf32> to memref<16xf32>
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%old = %first) -> memref<16xf32> {
    %new = memref.alloc() : memref<16xf32>
    memref.copy %old, %new : memref<16xf32> to memref<16xf32>
    memref.dealloc %old : memref<16xf32>
    scf.yield %new : memref<16xf32>
  }
  memref.copy %last, %x : memref<16xf32> to memref<16xf32>
  memref.dealloc %last : memref<16xf32>
  return
}

// -----

module attributes {flowir.threads = 4} {
  // CHECK-LABEL: func @workers(
  // CHECK-SAME:    bytes = 256 :
  // CHECK:           flow.worker_id
  // CHECK:         } {flow.max_workers = 4 : i64}
  func.func @workers(%x: memref<16xf32>) {
    scf.forall (%i) in (100) {
      %own = memref.alloc() : memref<16xf32>
      memref.copy %x, %own : memref<16xf32> to memref<16xf32>
      memref.dealloc %own : memref<16xf32>
    }
    return
  }
}

// -----

// A callee may return a view of its argument.
func.func private @same(%x: memref<16xf32>) -> memref<16xf32> {
  return %x : memref<16xf32>
}

// CHECK-LABEL: func @through_call(
// CHECK-SAME:    bytes = 128 :
func.func @through_call(%x: memref<16xf32>) {
  %a = memref.alloc() : memref<16xf32>
  %alias = call @same(%a) : (memref<16xf32>) -> memref<16xf32>
  %b = memref.alloc() : memref<16xf32>
  memref.copy %x, %b : memref<16xf32> to memref<16xf32>
  memref.copy %alias, %x : memref<16xf32> to memref<16xf32>
  return
}
