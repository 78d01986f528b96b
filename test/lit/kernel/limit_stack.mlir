// RUN: flowir-opt %s --limit-stack | FileCheck %s
// RUN: flowir-opt %s --limit-stack=limit=0 -o %t
// RUN: FileCheck %s --check-prefix=NONE < %t
// RUN: not grep memref.alloca %t
// RUN: not flowir-opt %s --limit-stack=limit=-1 2>&1 | FileCheck %s --check-prefix=NEGATIVE

// NEGATIVE: the stack limit must be 0 or more bytes, not -1

// CHECK-LABEL: @exactly_the_limit
// CHECK-NEXT: memref.alloca() : memref<4096xf32>
// CHECK-NEXT: memref.alloca() : memref<0xf32>
// NONE-LABEL: @exactly_the_limit
// NONE-NEXT: memref.alloc() : memref<4096xf32>
// NONE-NEXT: memref.alloc() : memref<0xf32>
func.func @exactly_the_limit() {
  %0 = memref.alloca() : memref<4096xf32>
  %1 = memref.alloca() : memref<0xf32>
  return
}

// CHECK-LABEL: @largest_goes
// CHECK-NEXT: %[[BIG:.*]] = memref.alloc() {alignment = 128 : i64} : memref<4096xf32>
// CHECK-NEXT: memref.alloca() : memref<1xi1>
// CHECK-NEXT: cf.cond_br
// CHECK: memref.dealloc %[[BIG]]
// CHECK-NEXT: return
// CHECK: memref.dealloc %[[BIG]]
// CHECK-NEXT: return
func.func @largest_goes(%c: i1) {
  %0 = memref.alloca() {alignment = 128} : memref<4096xf32>
  %1 = memref.alloca() : memref<1xi1>
  cf.cond_br %c, ^a, ^b
^a:
  return
^b:
  return
}

// CHECK-LABEL: @dynamic
// CHECK-NEXT: %[[BUFFER:.*]] = memref.alloc(%arg0) : memref<?xf32>
// CHECK-NEXT: memref.dealloc %[[BUFFER]]
func.func @dynamic(%n: index) {
  %0 = memref.alloca(%n) : memref<?xf32>
  return
}

// CHECK-LABEL: @sequential_loop
// CHECK-NEXT: %[[TILE:.*]] = memref.alloca() : memref<8xf32>
// CHECK-NEXT: scf.for
// CHECK-NEXT: memref.store %{{.*}}, %[[TILE]]
func.func @sequential_loop(%n: index, %x: f32) {
  scf.for %i = %n to %n step %n {
    %0 = memref.alloca() : memref<8xf32>
    memref.store %x, %0[%i] : memref<8xf32>
  }
  return
}

// Workers must not share one buffer.
// CHECK-LABEL: @parallel_loop
// CHECK-NEXT: scf.forall
// CHECK-NEXT: %[[TILE:.*]] = memref.alloc() : memref<8xf32>
// CHECK-NEXT: memref.store
// CHECK-NEXT: memref.dealloc %[[TILE]]
func.func @parallel_loop(%x: f32) {
  scf.forall (%i) in (8) {
    %0 = memref.alloca() : memref<8xf32>
    memref.store %x, %0[%i] : memref<8xf32>
  }
  return
}

// A view of the buffer reaches the next iteration, so it is neither hoisted nor freed early.
// CHECK-LABEL: @carried
// CHECK-NEXT: scf.for
// CHECK-NEXT: memref.alloc() : memref<8xf32>
// CHECK-NOT: memref.dealloc
// CHECK: return
func.func @carried(%n: index, %first: memref<?xf32>) {
  %last = scf.for %i = %n to %n step %n iter_args(%previous = %first) -> memref<?xf32> {
    %0 = memref.alloca() : memref<8xf32>
    %1 = memref.cast %0 : memref<8xf32> to memref<?xf32>
    memref.copy %previous, %1 : memref<?xf32> to memref<?xf32>
    scf.yield %1 : memref<?xf32>
  }
  return
}
