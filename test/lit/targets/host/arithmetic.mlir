// RUN: flowir-opt %s --host-lower-arithmetic | FileCheck %s

// CHECK-LABEL: func.func @divide(
// CHECK:         %[[IS_ZERO:.*]] = arith.cmpi eq, %arg1
// CHECK:         %[[A:.*]] = arith.select %[[IS_ZERO]], %{{.*}}, %arg0
// CHECK:         %[[B:.*]] = arith.select %[[IS_ZERO]], %{{.*}}, %arg1
// CHECK-NEXT:    %[[Q:.*]] = arith.divui %[[A]], %[[B]]
// CHECK-NEXT:    %[[THREE:.*]] = arith.constant 3
// CHECK-NEXT:    arith.remsi %[[Q]], %[[THREE]]
func.func @divide(%a: i32, %b: i32) -> i32 {
  %q = arith.divui %a, %b : i32
  %three = arith.constant 3 : i32
  %r = arith.remsi %q, %three : i32
  return %r : i32
}

// CHECK-LABEL: func.func @lanes(
// CHECK:         call @erff(
// CHECK:         call @erff(
// CHECK:         vector.from_elements {{.*}} : vector<2xbf16>
func.func @lanes(%x: vector<2xbf16>) -> vector<2xbf16> {
  %y = math.erf %x : vector<2xbf16>
  return %y : vector<2xbf16>
}
