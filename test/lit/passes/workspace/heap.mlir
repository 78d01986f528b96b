// RUN: flowir-opt %s --split-input-file --allocate-workspace --verify-diagnostics | FileCheck %s

func.func private @leaf() attributes {mem.need = {bytes = 128}}

// CHECK-LABEL: func @recursive(%{{[a-z0-9]*}}: i1) {
// CHECK:         memref.alloc() {mem.heap = "@recursive is recursive"}
// CHECK:         %[[BYTES:.*]] = memref.alloc(%c128)
// CHECK-NEXT:    %[[WS:.*]] = mem.wrap %[[BYTES]]
// CHECK-NEXT:    call @leaf(%[[WS]])
// CHECK-NEXT:    memref.dealloc %[[BYTES]]
// expected-remark @below {{@recursive is recursive, so its temporaries stay on the heap}}
func.func @recursive(%again: i1) {
  %a = memref.alloc() : memref<16xf32>
  call @leaf() : () -> ()
  scf.if %again {
    func.call @recursive(%again) : (i1) -> ()
  }
  memref.dealloc %a : memref<16xf32>
  return
}

// -----

// CHECK-LABEL: func @from_data(
// CHECK-SAME:    bytes = 64 :
// CHECK:         %[[HEAP:.*]] = memref.alloc(%{{.*}}) {mem.heap = "its size does not follow
// CHECK:         mem.view
// CHECK:         memref.dealloc %[[HEAP]]
// CHECK-NEXT:    return
func.func @from_data(%count: memref<index>) {
  %n = memref.load %count[] : memref<index>
  %a = memref.alloc(%n) : memref<?xf32>
  %b = memref.alloc() : memref<16xf32>
  memref.dealloc %a : memref<?xf32>
  memref.dealloc %b : memref<16xf32>
  return
}

// -----

func.func private @frees(%x: memref<16xf32>) {
  memref.dealloc %x : memref<16xf32>
  return
}

// CHECK-LABEL: func @not_ours(
// CHECK-NOT:     mem.view
// CHECK:         memref.alloc() : memref<16xf32>
// CHECK:         memref.alloc() {mem.heap = "its ownership is shared or passed on"}
// CHECK:         memref.alloc() {mem.heap = "it is freed at the same place as a buffer from the heap"}
// CHECK:         memref.dealloc
func.func @not_ours(%which: i1, %owned: memref<16xf32>) -> memref<16xf32> {
  %result = memref.alloc() : memref<16xf32>
  %given = memref.alloc() : memref<16xf32>
  call @frees(%given) : (memref<16xf32>) -> ()
  %mine = memref.alloc() : memref<16xf32>
  %either = arith.select %which, %mine, %owned : memref<16xf32>
  memref.dealloc %either : memref<16xf32>
  return %result : memref<16xf32>
}

// -----

func.func private @kernel(%count: memref<index>) attributes {flow.kernel} {
  %n = memref.load %count[] : memref<index>
  // expected-error @below {{a kernel must not allocate, but this stays on the heap: its size does not follow}}
  %a = memref.alloc(%n) : memref<?xf32>
  memref.dealloc %a : memref<?xf32>
  return
}

// -----

// expected-error @below {{@leaf needs a workspace, which a call through its address cannot pass}}
func.func private @leaf() attributes {mem.need = {bytes = 128}}

func.func @indirect() {
  %f = func.constant @leaf : () -> ()
  func.call_indirect %f() : () -> ()
  return
}
