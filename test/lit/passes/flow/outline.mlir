// RUN: flowir-opt %s --flow-outline-dispatches | FileCheck %s
// RUN: not flowir-opt %s --pass-pipeline='builtin.module(func.func(flow-outline-dispatches))' 2>&1 | FileCheck %s --check-prefix=NESTED

// NESTED: error: flow-outline-dispatches adds symbols, so it must run on a module

!T = tensor<?xf32>

// This name is taken, so it is passed over.
func.func private @main_dispatch_0()

// CHECK: flow.executable @main_dispatch_1(%[[X:.*]]: tensor<?xf32>) -> tensor<?xf32> attributes {note} {
// CHECK-NEXT: %[[Y:.*]] = math.exp %[[X]]
// CHECK-NEXT: flow.return %[[Y]]
// CHECK: flow.executable @main_dispatch_2(%{{.*}}: i1) {
// CHECK: func.func @main
// CHECK-NEXT: %[[R:.*]] = flow.dispatch @main_dispatch_1(%arg0) : (tensor<?xf32>) -> tensor<?xf32> dims(%arg1) tied [0]
// CHECK-NEXT: scf.if
// CHECK-NEXT: flow.dispatch @main_dispatch_2(%arg2) : (i1) -> ()
// CHECK: return %[[R]]
func.func @main(%a: !T, %n: index, %ok: i1) -> !T {
  %r = flow.dispatch_region(%x = %a : !T) -> !T dims(%n) tied [0] attributes {note} {
    %0 = math.exp %x : !T
    flow.return %0 : !T
  }
  scf.if %ok {
    flow.dispatch_region(%c = %ok : i1) {
      cf.assert %c, "bad"
      flow.return
    }
  }
  return %r : !T
}
