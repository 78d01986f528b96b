// RUN: flowir-opt %s --place-buffers=results=refcount | FileCheck %s

!t = tensor<4xf32>
func.func private @get() -> !t
func.func private @opaque()

// CHECK-LABEL: func @copy_on_write(
// CHECK-NEXT:   %[[A:.*]] = call @get()
// CHECK-NEXT:   %[[ALONE:.*]] = mem.is_unique %[[A]] : memref<4xf32>
// CHECK-NEXT:   %[[OWN:.*]] = scf.if %[[ALONE]]
// CHECK-NEXT:     scf.yield %[[A]]
// CHECK-NEXT:   } else {
// CHECK-NEXT:     %[[COPY:.*]] = memref.alloc
// CHECK-NEXT:     memref.copy %[[A]], %[[COPY]]
// CHECK-NEXT:     mem.release %[[A]] : memref<4xf32>
// CHECK-NEXT:     scf.yield %[[COPY]]
// CHECK-NEXT:   }
// CHECK-NEXT:   memref.store %arg0, %[[OWN]]
// CHECK-NEXT:   memref.store %arg0, %[[OWN]]
// CHECK-NEXT:   return %[[OWN]]
func.func @copy_on_write(%value: f32, %i: index, %j: index) -> !t {
  %a = call @get() : () -> !t
  %b = tensor.insert %value into %a[%i] : !t
  %c = tensor.insert %value into %b[%j] : !t
  return %c : !t
}

// A reference that is passed on is neither retained nor released.
// CHECK-LABEL: func @passed_on(
// CHECK-NEXT:   %[[A:.*]] = call @get()
// CHECK-NEXT:   %[[B:.*]] = call @get()
// CHECK-NEXT:   mem.release %[[B]]
// CHECK-NEXT:   return %[[A]]
func.func @passed_on() -> !t {
  %a = call @get() : () -> !t
  %unused = call @get() : () -> !t
  return %a : !t
}

// A pair cancels unless something between may drop the other references.
// CHECK-LABEL: func @pairs(
// CHECK-NEXT:   memref.load
// CHECK-NEXT:   mem.retain
// CHECK-NEXT:   call @opaque
// CHECK-NEXT:   mem.release
func.func @pairs(%m: memref<f32>) -> f32 {
  mem.retain %m : memref<f32>
  %value = memref.load %m[] : memref<f32>
  mem.release %m : memref<f32>
  mem.retain %m : memref<f32>
  call @opaque() : () -> ()
  mem.release %m : memref<f32>
  return %value : f32
}
