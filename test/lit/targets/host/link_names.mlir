// RUN: flowir-opt %s --host-assign-link-names | FileCheck %s

// CHECK: memref.global "private" constant @flowir0_a_b_c
memref.global "private" constant @"a b/c" : memref<f32> = dense<1.0>

// CHECK: func.func private @sinf(f32) -> f32
func.func private @sinf(f32) -> f32

// CHECK: func.func @flowir2_memcpy() attributes {flowir.name = "memcpy"}
// CHECK:   memref.get_global @flowir0_a_b_c
// CHECK:   call @flowir2_memcpy()
func.func @memcpy() {
  %global = memref.get_global @"a b/c" : memref<f32>
  call @memcpy() : () -> ()
  return
}
