// RUN: flowir-opt %s --allocate-workspace | FileCheck %s

// The indices are live until the block has run, though its read of them is hidden. So the two
// buffers cannot share bytes.
// CHECK: mem.workspace = {alignment = 64 : i64, bytes = 2048 : i64
func.func @main(%out: memref<index>, %i: index) {
  %indices = memref.alloc() : memref<128xindex>
  memref.store %i, %indices[%i] : memref<128xindex>
  %table = memref.alloc() : memref<128xindex>
  memref.store %i, %table[%i] : memref<128xindex>
  sched.block "B" accesses {
    sched.read %indices[%i] [1] hidden : memref<128xindex>
    sched.write %out[] [] : memref<index>
  } body {
    %at = memref.load %indices[%i] : memref<128xindex>
    %value = memref.load %table[%at] : memref<128xindex>
    memref.store %value, %out[] : memref<index>
  }
  memref.dealloc %indices : memref<128xindex>
  memref.dealloc %table : memref<128xindex>
  return
}
