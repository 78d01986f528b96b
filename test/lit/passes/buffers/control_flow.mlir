// RUN: flowir-opt %s --place-buffers=results=out-params | FileCheck %s

!t = tensor<4x4xf32>
func.func private @make() -> !t
func.func private @step(!t) -> !t
func.func private @read(!t)

// CHECK-LABEL: func @freed_in_each_branch(
// CHECK-NEXT:   %[[A:.*]] = memref.alloc
// CHECK-NEXT:   call @make(%[[A]])
// CHECK-NEXT:   scf.if
// CHECK-NEXT:     call @step(%[[A]], %arg1)
// CHECK-NEXT:     memref.dealloc %[[A]] :
// CHECK-NEXT:   } else {
// CHECK-NEXT:     memref.dealloc %[[A]] :
// CHECK-NEXT:     call @make(%arg1)
// CHECK-NEXT:   }
// CHECK-NEXT:   return
func.func @freed_in_each_branch(%flag: i1) -> !t {
  %a = call @make() : () -> !t
  %r = scf.if %flag -> !t {
    %b = func.call @step(%a) : (!t) -> !t
    scf.yield %b : !t
  } else {
    %c = func.call @make() : () -> !t
    scf.yield %c : !t
  }
  return %r : !t
}

// A result that is only read is not copied, even if just one branch owns it.
// CHECK-LABEL: func @fresh_or_argument(
// CHECK-NEXT:   %[[R:.*]]:2 = scf.if
// CHECK-NOT:    memref.copy
// CHECK:        call @read(%[[R]]#0)
// CHECK-NEXT:   memref.dealloc %[[R]]#1
func.func @fresh_or_argument(%flag: i1, %x: !t) {
  %r = scf.if %flag -> !t {
    %a = func.call @make() : () -> !t
    scf.yield %a : !t
  } else {
    scf.yield %x : !t
  }
  call @read(%r) : (!t) -> ()
  return
}

// CHECK-LABEL: func @updated_in_place(
// CHECK-NEXT:   call @make(%arg3)
// CHECK-NEXT:   scf.for %[[I:.*]] = %arg0 to %arg1 step %arg1 {
// CHECK-NEXT:     memref.store %arg2, %arg3[%[[I]], %[[I]]]
// CHECK-NEXT:   }
// CHECK-NEXT:   return
func.func @updated_in_place(%from: index, %to: index, %value: f32) -> !t {
  %a = call @make() : () -> !t
  %r = scf.for %i = %from to %to step %to iter_args(%v = %a) -> !t {
    %next = tensor.insert %value into %v[%i, %i] : !t
    scf.yield %next : !t
  }
  return %r : !t
}

// CHECK-LABEL: func @swapped_and_replaced(
// CHECK:        %[[R:.*]]:2 = scf.for {{.*}} iter_args(%[[P:.*]] = %{{.*}}, %[[Q:.*]] = %{{.*}}) ->
// CHECK-NEXT:     %[[NEW:.*]] = memref.alloc
// CHECK-NEXT:     call @step(%[[P]], %[[NEW]])
// CHECK-NEXT:     memref.dealloc %[[P]] :
// CHECK-NEXT:     scf.yield %[[Q]], %[[NEW]] :
// CHECK-NEXT:   }
// CHECK-NEXT:   memref.dealloc %[[R]]#0
// CHECK-NEXT:   call @read(%[[R]]#1)
// CHECK-NEXT:   memref.dealloc %[[R]]#1
func.func @swapped_and_replaced(%from: index, %to: index) {
  %a = call @make() : () -> !t
  %b = call @make() : () -> !t
  %r:2 = scf.for %i = %from to %to step %to iter_args(%p = %a, %q = %b) -> (!t, !t) {
    %new = func.call @step(%p) : (!t) -> !t
    scf.yield %q, %new : !t, !t
  }
  call @read(%r#1) : (!t) -> ()
  return
}

// CHECK-LABEL: func @while_in_place(
// CHECK-NEXT:   call @make(%arg1)
// CHECK-NEXT:   scf.while : () -> () {
// CHECK-NEXT:     scf.condition(%arg0)
// CHECK-NEXT:   } do {
// CHECK-NEXT:     linalg.exp ins(%arg1 : {{.*}}) outs(%arg1 :
func.func @while_in_place(%more: i1) -> !t {
  %a = call @make() : () -> !t
  %r = scf.while (%v = %a) : (!t) -> !t {
    scf.condition(%more) %v : !t
  } do {
  ^bb0(%v: !t):
    %next = linalg.exp ins(%v : !t) outs(%v : !t) -> !t
    scf.yield %next : !t
  }
  return %r : !t
}

// Each edge frees what its target does not need.
// CHECK-LABEL: func @blocks(
// CHECK-NEXT:   %[[A:.*]] = memref.alloc
// CHECK-NEXT:   call @make(%[[A]])
// CHECK-NEXT:   cf.cond_br
// CHECK-NEXT: ^bb1:
// CHECK-NEXT:   cf.br ^bb4(%[[A]] :
// CHECK-NEXT: ^bb2:
// CHECK-NEXT:   memref.dealloc %[[A]] :
// CHECK-NEXT:   cf.br ^bb3
// CHECK-NEXT: ^bb3:
// CHECK-NEXT:   %[[B:.*]] = memref.alloc
// CHECK-NEXT:   call @make(%[[B]])
// CHECK-NEXT:   cf.br ^bb4(%[[B]] :
// CHECK-NEXT: ^bb4(%[[R:.*]]: memref<4x4xf32>):
// CHECK-NEXT:   call @read(%[[R]])
// CHECK-NEXT:   memref.dealloc %[[R]] :
// CHECK-NEXT:   return
// CHECK-NEXT: }
func.func @blocks(%flag: i1) {
  %a = call @make() : () -> !t
  cf.cond_br %flag, ^join(%a : !t), ^other
^other:
  %b = call @make() : () -> !t
  cf.br ^join(%b : !t)
^join(%r: !t):
  call @read(%r) : (!t) -> ()
  return
^unreachable:
  cf.br ^join(%a : !t)
}
