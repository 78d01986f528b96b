// RUN: flowir-opt %S/Inputs/gather_scatter.mlir --sched-form-blocks --sched-lower | FileCheck %s

// No block is left, and only the two indices that come from data are checked.
// CHECK-NOT: sched.
// CHECK:     scf.for
// CHECK-NOT:   cf.assert
// CHECK:       memref.load %arg1
// CHECK:       cf.assert
// CHECK:       memref.load %arg0
// CHECK-NOT:   cf.assert
// CHECK:       memref.load %arg3
// CHECK:       cf.assert
// CHECK:       memref.store
// CHECK-NOT: sched.
