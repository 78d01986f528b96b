// RUN: flowir-opt %s --place-buffers=results=out-params | FileCheck %s --check-prefixes=CHECK,OUT
// RUN: flowir-opt %s --place-buffers=results=escape | FileCheck %s --check-prefixes=CHECK,ESCAPE
// RUN: flowir-opt %s --place-buffers=results=refcount | FileCheck %s --check-prefixes=CHECK,COUNT
// RUN: flowir-opt %s --place-buffers | FileCheck %s --check-prefixes=CHECK,AUTO

// Scalars and memrefs stay results, in order, in every mode.
// OUT:      func private @external(i1, memref<4xf32>, memref<4xf32> {flowir.out_param = 2 : i64}) -> (i1, memref<2xf32>, f16)
// OUT-SAME:   flowir.results = ["scalar", "memref", "out-param", "scalar"]
// OUT-SAME:   flowir.signature = (i1, tensor<4xf32>) -> (i1, memref<2xf32>, tensor<4xf32>, f16)
// ESCAPE:      func private @external(i1, memref<4xf32>) -> (i1, memref<2xf32>, memref<4xf32>, f16)
// ESCAPE-SAME:   flowir.results = ["scalar", "memref", "escape", "scalar"]
// COUNT:       func private @external(i1, memref<4xf32>) -> (i1, memref<2xf32>, memref<4xf32>, f16)
// COUNT-SAME:    flowir.results = ["scalar", "memref", "refcount", "scalar"]
// AUTO:        func private @external({{.*}}flowir.results = ["scalar", "memref", "out-param", "scalar"]
func.func private @external(i1, tensor<4xf32>) -> (i1, memref<2xf32>, tensor<4xf32>, f16)

// CHECK-LABEL: func @mixed(
// OUT-SAME:    %arg1: memref<4xf32> {user.note}, %arg2: memref<4xf32> {flowir.out_param = 2 : i64}) -> (i1, memref<2xf32>, f16)
// OUT-NEXT:    %[[R:.*]]:3 = call @external(%arg0, %arg1, %arg2)
// OUT-NEXT:    return %[[R]]#0, %[[R]]#1, %[[R]]#2
// ESCAPE-NEXT: %[[R:.*]]:4 = call @external(%arg0, %arg1)
// ESCAPE-NEXT: return %[[R]]#0, %[[R]]#1, %[[R]]#2, %[[R]]#3
// COUNT-NEXT:  %[[R:.*]]:4 = call @external(%arg0, %arg1)
// COUNT-NEXT:  return %[[R]]#0, %[[R]]#1, %[[R]]#2, %[[R]]#3
func.func @mixed(%flag: i1, %x: tensor<4xf32> {user.note}) -> (i1, memref<2xf32>, tensor<4xf32>, f16) {
  %r:4 = call @external(%flag, %x) : (i1, tensor<4xf32>) -> (i1, memref<2xf32>, tensor<4xf32>, f16)
  return %r#0, %r#1, %r#2, %r#3 : i1, memref<2xf32>, tensor<4xf32>, f16
}

// An argument, a constant and a twin need no copy once they are counted.
// CHECK-LABEL: func @aliases(
// OUT:          linalg.exp ins(%arg0 : {{.*}}) outs(%arg3 :
// OUT-NEXT:     memref.copy %arg0, %arg1
// OUT-NEXT:     memref.copy %{{.*}}, %arg2
// OUT-NEXT:     memref.copy %arg3, %arg4
// ESCAPE-COUNT-3: memref.copy
// ESCAPE-NOT:   memref.dealloc
// COUNT:        %[[K:.*]] = memref.get_global
// COUNT-NEXT:   %[[E:.*]] = memref.alloc
// COUNT-NEXT:   linalg.exp
// COUNT-NEXT:   mem.retain %arg0
// COUNT-NEXT:   mem.retain %[[K]]
// COUNT-NEXT:   mem.retain %[[E]]
// COUNT-NEXT:   return %arg0, %[[K]], %[[E]], %[[E]]
// AUTO-SAME:    flowir.results = ["refcount", "refcount", "out-param", "out-param"]
!t = tensor<2xf32>
func.func @aliases(%x: !t) -> (!t, !t, !t, !t) {
  %k = arith.constant dense<[1.0, 2.0]> : !t
  %e = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  return %x, %k, %e, %e : !t, !t, !t, !t
}

// A memref that escaped still escapes, and one that was freed still is.
// CHECK-LABEL: func @on_memrefs() -> memref<4xf32>
// CHECK-NEXT:   %[[KEPT:.*]] = memref.alloc
// CHECK-NEXT:   %[[FREED:.*]] = memref.alloc
// CHECK-NEXT:   %[[FORGOTTEN:.*]] = memref.alloc
// CHECK-NEXT:   memref.copy
// CHECK-NEXT:   memref.dealloc %[[FORGOTTEN]] :
// CHECK-NEXT:   memref.copy
// CHECK-NEXT:   memref.dealloc %[[FREED]] :
// CHECK-NEXT:   return %[[KEPT]] :
func.func @on_memrefs() -> memref<4xf32> {
  %kept = memref.alloc() : memref<4xf32>
  %freed = memref.alloc() : memref<4xf32>
  %forgotten = memref.alloc() : memref<4xf32>
  memref.copy %forgotten, %freed : memref<4xf32> to memref<4xf32>
  memref.copy %freed, %kept : memref<4xf32> to memref<4xf32>
  memref.dealloc %freed : memref<4xf32>
  return %kept : memref<4xf32>
}
