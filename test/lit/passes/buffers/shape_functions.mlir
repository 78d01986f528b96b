// RUN: flowir-opt %s --place-buffers=results=out-params --cse | FileCheck %s

!t = tensor<?xf32>

// CHECK-LABEL: func private @twice.shape(%arg0: index) -> index attributes {flowir.shapes_only}
// CHECK-NEXT:   %[[SUM:.*]] = arith.addi %arg0, %arg0
// CHECK-NEXT:   return %[[SUM]]
// CHECK:       func private @twice({{.*}}flowir.shape_function = @twice.shape
func.func private @twice(%x: !t) -> !t {
  %both = tensor.concat dim(0) %x, %x : (!t, !t) -> !t
  return %both : !t
}

// A size that grows in a loop is computed by the same loop, without the tensors.
// CHECK-LABEL: func private @grow.shape(%arg0: index, %arg1: index) -> index
// CHECK-NEXT:   call @grow.result0.size0(%arg0, %arg1)
// CHECK:       func private @grow.result0.size0(
// CHECK:        %[[R:.*]] = scf.for %{{.*}} to %arg1 {{.*}} iter_args(%[[N:.*]] = %arg0) -> (index)
// CHECK-NEXT:     %[[NEXT:.*]] = arith.addi %[[N]], %[[N]]
// CHECK-NEXT:     scf.yield %[[NEXT]]
// CHECK:        return %[[R]]
func.func @grow(%x: !t, %trips: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%v = %x) -> !t {
    %next = func.call @twice(%v) : (!t) -> !t
    scf.yield %next : !t
  }
  return %r : !t
}

// The depth of this recursion is data, but the size does not depend on it.
// CHECK-LABEL: func private @recurse.shape(%arg0: index) -> index
// CHECK-NEXT:   return %arg0
func.func @recurse(%x: !t, %flag: memref<i1>) -> !t {
  %more = memref.load %flag[] : memref<i1>
  %r = scf.if %more -> !t {
    %inner = func.call @recurse(%x, %flag) : (!t, memref<i1>) -> !t
    %e = linalg.exp ins(%inner : !t) outs(%inner : !t) -> !t
    scf.yield %e : !t
  } else {
    scf.yield %x : !t
  }
  return %r : !t
}
