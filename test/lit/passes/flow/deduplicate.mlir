// RUN: flowir-opt %s --flow-deduplicate-executables -o %t
// RUN: FileCheck %s < %t
// RUN: not grep -e @same -e _again %t

!T = tensor<2x2xf32>
#id = affine_map<(i, j) -> (i, j)>
#swap = affine_map<(i, j) -> (j, i)>

flow.executable @subtract(%x: !T, %y: !T) -> !T {
  %0 = arith.subf %x, %y : !T
  flow.return %0 : !T
}

flow.executable @same(%x: !T, %y: !T) -> !T {
  %0 = arith.subf %x, %y : !T
  flow.return %0 : !T
}

flow.executable @swapped(%x: !T, %y: !T) -> !T {
  %0 = arith.subf %y, %x : !T
  flow.return %0 : !T
}

flow.executable @in_place(%x: !T, %y: !T) -> !T {
  %0 = arith.subf %x, %y : !T
  flow.return %0 : !T
}

flow.executable @fast(%x: !T, %y: !T) -> !T {
  %0 = arith.subf %x, %y fastmath<nnan> : !T
  flow.return %0 : !T
}

flow.executable @copy(%x: !T, %y: !T) -> !T {
  %0 = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]} ins(%x : !T) outs(%y : !T) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> !T
  flow.return %0 : !T
}

flow.executable @transpose(%x: !T, %y: !T) -> !T {
  %0 = linalg.generic {indexing_maps = [#swap, #id], iterator_types = ["parallel", "parallel"]} ins(%x : !T) outs(%y : !T) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> !T
  flow.return %0 : !T
}

flow.executable @copy_again(%x: !T, %y: !T) -> !T {
  %0 = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]} ins(%x : !T) outs(%y : !T) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> !T
  flow.return %0 : !T
}

flow.executable @zero(%x: !T, %y: !T) -> !T {
  %0 = arith.constant dense<0.0> : !T
  flow.return %0 : !T
}

flow.executable @negative_zero(%x: !T, %y: !T) -> !T {
  %0 = arith.constant dense<-0.0> : !T
  flow.return %0 : !T
}

flow.executable @nan(%x: !T, %y: !T) -> !T {
  %0 = arith.constant dense<0x7FC00000> : !T
  flow.return %0 : !T
}

flow.executable @other_nan(%x: !T, %y: !T) -> !T {
  %0 = arith.constant dense<0x7FC00001> : !T
  flow.return %0 : !T
}

flow.executable @nan_again(%x: !T, %y: !T) -> !T {
  %0 = arith.constant dense<0x7FC00000> : !T
  flow.return %0 : !T
}

// CHECK-LABEL: func.func @main
func.func @main(%a: !T) {
  // CHECK-NEXT: flow.dispatch @subtract(
  %0 = flow.dispatch @subtract(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @subtract(
  %1 = flow.dispatch @same(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @swapped(
  %2 = flow.dispatch @swapped(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @in_place(
  %3 = flow.dispatch @in_place(%a, %a) : (!T, !T) -> !T tied [0]
  // CHECK-NEXT: flow.dispatch @fast(
  %4 = flow.dispatch @fast(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @copy(
  %5 = flow.dispatch @copy(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @transpose(
  %6 = flow.dispatch @transpose(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @copy(
  %7 = flow.dispatch @copy_again(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @zero(
  %8 = flow.dispatch @zero(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @negative_zero(
  %9 = flow.dispatch @negative_zero(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @nan(
  %10 = flow.dispatch @nan(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @other_nan(
  %11 = flow.dispatch @other_nan(%a, %a) : (!T, !T) -> !T
  // CHECK-NEXT: flow.dispatch @nan(
  %12 = flow.dispatch @nan_again(%a, %a) : (!T, !T) -> !T
  return
}
