// RUN: flowir-opt %s --input-guard-division | FileCheck %s

// CHECK-LABEL: @unknown_divisor
// CHECK: cf.assert {{.*}} "integer division by zero"
// CHECK: cf.assert {{.*}} "integer division overflows"
// CHECK: %[[SAFE:.*]] = arith.select
// CHECK: arith.divsi %arg0, %[[SAFE]]
func.func @unknown_divisor(%a: i32, %b: i32) -> i32 {
  %r = arith.divsi %a, %b : i32
  return %r : i32
}

// CHECK-LABEL: @constant_divisor
// CHECK-NOT: cf.assert
func.func @constant_divisor(%a: i32) -> i32 {
  %three = arith.constant 3 : i32
  %r = arith.divsi %a, %three : i32
  return %r : i32
}
