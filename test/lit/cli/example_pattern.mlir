// RUN: %python %examples/fuse_multiply_add.py %examples/axpy.mlir | FileCheck %s
// RUN: flowir-opt --load-passes=%examples/fuse_multiply_add.py --fuse-multiply-add %examples/axpy.mlir | FileCheck %s

// Nested among upstream passes, with threads left on, and seen by timing and IR dumps.
// RUN: flowir-opt --load-passes %examples/fuse_multiply_add.py %examples/axpy.mlir \
// RUN:   --pass-pipeline='builtin.module(func.func(fuse-multiply-add,cse),symbol-dce)' \
// RUN:   --mlir-timing --mlir-print-ir-after=fuse-multiply-add 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REPORTS < %t

// CHECK: func.func @main
// CHECK-NEXT: %[[R:.*]] = math.fma %arg0, %arg1, %arg2
// CHECK-NEXT: return %[[R]]

// REPORTS: IR Dump After fuse-multiply-add
// REPORTS: Execution time report
// REPORTS: fuse-multiply-add
