// RUN: flowir-opt %s --recompute-values="budget=1024" | FileCheck %s
// RUN: flowir-opt %s --recompute-values="budget=4096" | FileCheck %s --check-prefix=ENOUGH
// RUN: not flowir-opt %s --flowir-configure="memory-limit=64" --flowir-cpu-pipeline="start=buffers" 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REFUSED

// CHECK-LABEL: func.func @main
// CHECK-SAME: kind = "recomputed"
// CHECK: flow.dispatch @add(%arg0, %arg1)
// CHECK-COUNT-2: flow.dispatch @product
// CHECK: %[[AGAIN:.*]] = flow.dispatch @add(%arg0, %arg1)
// CHECK: flow.dispatch @product(%[[AGAIN]],

// ENOUGH: flow.dispatch @add
// ENOUGH-NOT: flow.dispatch @add

// REFUSED: @main does not fit a memory limit of 64 bytes: the least workspace found is
// REFUSED: bytes: memref<{{.*}}xf32>
!t = tensor<16x16xf32>
#all = affine_map<(i, j) -> (i, j)>
flow.executable @add(%x: !t, %y: !t) -> !t {
  %z = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x : !t) outs(%y : !t) {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    linalg.yield %c : f32
  } -> !t
  flow.return %z : !t
}
flow.executable @product(%x: !t, %y: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %z = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
      iterator_types = ["parallel", "parallel", "reduction"]} ins(%x, %y : !t, !t) outs(%zero : !t) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %c = arith.mulf %a, %b : f32
    %d = arith.addf %sum, %c : f32
    linalg.yield %d : f32
  } -> !t
  flow.return %z : !t
}
func.func @main(%x: !t, %y: !t) -> !t {
  %sum = flow.dispatch @add(%x, %y) : (!t, !t) -> !t
  %square = flow.dispatch @product(%sum, %sum) : (!t, !t) -> !t
  %fourth = flow.dispatch @product(%square, %square) : (!t, !t) -> !t
  %fifth = flow.dispatch @product(%sum, %fourth) : (!t, !t) -> !t
  return %fifth : !t
}
