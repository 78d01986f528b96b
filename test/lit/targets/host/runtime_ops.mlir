// RUN: flowir-opt %s --split-input-file --verify-diagnostics --host-lower-runtime-ops | FileCheck %s

// CHECK:       llvm.mlir.global internal constant @{{.*}}runtime_ops.mlir:{{[0-9]+}}:3: shared\00"
// CHECK-LABEL: func.func @main(
// CHECK:         %[[ROW:.*]] = arith.constant 12 : i64
// CHECK:         %[[BYTES:.*]] = call @flowir_scale_size(%[[ROW]],
// CHECK:         call @flowir_allocate(%[[BYTES]],
// CHECK:         call @flowir_retain(
// CHECK:         call @flowir_is_unique(
// CHECK:         scf.if
// CHECK:           call @flowir_fail(
// CHECK:         call @flowir_release(
// CHECK:         call @flowir_release(
func.func @main(%n: index) {
  %buffer = memref.alloc(%n) : memref<?x3xf32>
  mem.retain %buffer : memref<?x3xf32>
  %unique = mem.is_unique %buffer : memref<?x3xf32>
  cf.assert %unique, "shared"
  mem.release %buffer : memref<?x3xf32>
  memref.dealloc %buffer : memref<?x3xf32>
  return
}

// -----

func.func @huge() {
  // expected-error @below {{overflows 64 bits}}
  %buffer = memref.alloc() : memref<2147483648x2147483648xf32>
  return
}
