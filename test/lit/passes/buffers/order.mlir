// RUN: flowir-opt %s --order-dispatches | FileCheck %s

!small = tensor<4xf32>
!big = tensor<4096xf32>
flow.executable @grow(%x: !small) -> !big {
  %y = tensor.empty() : !big
  flow.return %y : !big
}
flow.executable @shrink(%x: !big) -> !small {
  %y = tensor.empty() : !small
  flow.return %y : !small
}
func.func private @effect()

// One large value is consumed before the next is made.
// CHECK-LABEL: func @chains(
// CHECK:         @grow
// CHECK-NEXT:    @shrink
// CHECK-NEXT:    @grow
// CHECK-NEXT:    @shrink
func.func @chains(%x: !small, %y: !small) -> (!small, !small) {
  %a = flow.dispatch @grow(%x) : (!small) -> !big
  %b = flow.dispatch @grow(%y) : (!small) -> !big
  %c = flow.dispatch @shrink(%a) : (!big) -> !small
  %d = flow.dispatch @shrink(%b) : (!big) -> !small
  return %c, %d : !small, !small
}

// CHECK-LABEL: func @barrier(
// CHECK:         @grow
// CHECK-NEXT:    @grow
// CHECK-NEXT:    @effect
func.func @barrier(%x: !small, %y: !small) -> (!small, !small) {
  %a = flow.dispatch @grow(%x) : (!small) -> !big
  %b = flow.dispatch @grow(%y) : (!small) -> !big
  call @effect() : () -> ()
  %c = flow.dispatch @shrink(%a) : (!big) -> !small
  %d = flow.dispatch @shrink(%b) : (!big) -> !small
  return %c, %d : !small, !small
}
