// RUN: flowir-opt %s | flowir-opt | FileCheck %s
// RUN: flowir-opt %s --lower-workspace | FileCheck %s --check-prefix=LOWERED

// CHECK-LABEL: func private @callee(!mem.workspace)
// LOWERED-LABEL: func private @callee(memref<?xi8>)
func.func private @callee(!mem.workspace)

// CHECK-LABEL: func @ops(
// LOWERED-LABEL: func @ops(
// LOWERED-SAME: %[[WS:.*]]: memref<?xi8>, %[[N:.*]]: index,
func.func @ops(%workspace: !mem.workspace, %n: index, %heap: memref<64xi8>, %which: i1) -> index {
  // CHECK: mem.view %arg0[%arg1] (%arg1) : memref<?x4xf32>
  // LOWERED: memref.view %[[WS]][%[[N]]][%[[N]]] : memref<?xi8> to memref<?x4xf32>
  %view = mem.view %workspace[%n] (%n) : memref<?x4xf32>
  // CHECK: mem.slice %arg0[%arg1] size %arg1
  // LOWERED: memref.view %[[WS]][%[[N]]][%[[N]]] : memref<?xi8> to memref<?xi8>
  %part = mem.slice %workspace[%n] size %n
  // CHECK: mem.wrap %arg2 : memref<64xi8>
  // LOWERED: memref.cast %{{.*}} : memref<64xi8> to memref<?xi8>
  %wrapped = mem.wrap %heap : memref<64xi8>
  // LOWERED: scf.if %{{.*}} -> (memref<?xi8>)
  %either = scf.if %which -> !mem.workspace {
    scf.yield %part : !mem.workspace
  } else {
    scf.yield %wrapped : !mem.workspace
  }
  // LOWERED: call @callee(%{{.*}}) : (memref<?xi8>) -> ()
  call @callee(%either) : (!mem.workspace) -> ()
  // CHECK: mem.size %arg0
  // LOWERED: memref.dim %[[WS]]
  %bytes = mem.size %workspace
  return %bytes : index
}
