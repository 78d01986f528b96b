// RUN: flowir-opt %s --load-passes=%S/Inputs/mocks.py --split-input-file \
// RUN:   --partition-for-backends=backends=alpha,beta | FileCheck %s

// The first pattern wins, and the product escapes as a second result.
// CHECK-LABEL: func.func private @alpha.fma_0(
// CHECK-SAME:    -> (tensor<4xf32>, tensor<4xf32>) attributes {flow.composite = "alpha.fma"}
// CHECK-NEXT:    %[[PRODUCT:.*]] = arith.mulf
// CHECK-NEXT:    %[[SUM:.*]] = arith.addf
// CHECK-NEXT:    return %[[PRODUCT]], %[[SUM]]
// CHECK:       func.func private @alpha_0(
// CHECK-SAME:    attributes {flow.codegen = "alpha", flow.symbol = "alpha_0"}
// CHECK:       func.func @escaping(
// CHECK-NEXT:    %[[R:.*]]:2 = call @alpha_0(
// CHECK-NEXT:    return %[[R]]#1, %[[R]]#0
func.func @escaping(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %p = arith.mulf %a, %b : tensor<4xf32>
  %s = arith.addf %p, %b : tensor<4xf32>
  return %s, %p : tensor<4xf32>, tensor<4xf32>
}

// -----

// Both back ends match an add. The first gets it, unless its check refuses.
// CHECK-LABEL: func.func @priority(
// CHECK-NEXT:    call @alpha_0(%arg0)
// CHECK-NEXT:    call @beta_0(%arg1)
func.func @priority(%a: tensor<4xf32>, %b: tensor<4xf64>) -> (tensor<4xf32>, tensor<4xf64>) {
  %0 = arith.addf %a, %a : tensor<4xf32>
  %1 = arith.addf %b, %b : tensor<4xf64>
  return %0, %1 : tensor<4xf32>, tensor<4xf64>
}

// -----

// A diamond of one back end merges, and a reader of its first value moves after it.
// CHECK-LABEL: func.func private @alpha_0(
// CHECK-NEXT:    call @alpha.add_0
// CHECK-NEXT:    call @alpha.mul_0
// CHECK-NEXT:    call @alpha.add_1
// CHECK-NEXT:    call @alpha.mul_1
// CHECK:       func.func @merged(
// CHECK-NEXT:    %[[R:.*]]:2 = call @alpha_0(%arg0)
// CHECK-NEXT:    math.tanh %[[R]]#0
// CHECK-NEXT:    return
func.func @merged(%a: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %top = arith.addf %a, %a : tensor<?xf32>
  %outside = math.tanh %top : tensor<?xf32>
  %left = arith.mulf %top, %a : tensor<?xf32>
  %right = arith.addf %top, %a : tensor<?xf32>
  %bottom = arith.mulf %left, %right : tensor<?xf32>
  return %bottom, %outside : tensor<?xf32>, tensor<?xf32>
}

// -----

// One side of this diamond stays with FlowIR, so its top and bottom must stay apart.
// CHECK-LABEL: func.func @diamond(
// CHECK-NEXT:    %[[TOP:.*]] = call @alpha_0(%arg0)
// CHECK-NEXT:    %[[SIDE:.*]] = math.tanh %[[TOP]]
// CHECK-NEXT:    call @alpha_1(%[[TOP]], %[[SIDE]])
func.func @diamond(%a: tensor<4xf32>) -> tensor<4xf32> {
  %top = arith.addf %a, %a : tensor<4xf32>
  %side = math.tanh %top : tensor<4xf32>
  %bottom = arith.mulf %top, %side : tensor<4xf32>
  return %bottom : tensor<4xf32>
}

// -----

// Either pair could merge, but then each function would need the other's result.
// CHECK-LABEL: func.func @crossed(
// CHECK-COUNT-3: call @
// CHECK-NEXT:    return
func.func @crossed(%a: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %a0 = arith.addf %a, %a : tensor<4xf32>
  %b0 = math.exp %a0 : tensor<4xf32>
  %b1 = math.exp %b0 : tensor<4xf32>
  %a1 = arith.mulf %a0, %b0 : tensor<4xf32>
  return %a1, %b1 : tensor<4xf32>, tensor<4xf32>
}

// -----

// The second op may not overtake an assertion that needs the first.
// CHECK-LABEL: func.func @guarded(
// CHECK:         call @alpha_0
// CHECK:         cf.assert
// CHECK-NEXT:    call @alpha_1
func.func @guarded(%a: tensor<4xf32>, %i: index, %limit: f32) -> tensor<4xf32> {
  %0 = arith.addf %a, %a : tensor<4xf32>
  %element = tensor.extract %0[%i] : tensor<4xf32>
  %ok = arith.cmpf olt, %element, %limit : f32
  cf.assert %ok, "too large"
  %1 = arith.mulf %0, %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func private @helper(
// CHECK:         scf.for
// CHECK-NEXT:      scf.if
// CHECK-NEXT:        func.call @beta_0
// CHECK:           else
// CHECK-NEXT:        func.call @alpha_0
func.func private @helper(%a: tensor<?xf32>, %n: index, %c: i1) -> tensor<?xf32> {
  %r = scf.for %i = %n to %n step %n iter_args(%x = %a) -> tensor<?xf32> {
    %y = scf.if %c -> tensor<?xf32> {
      %0 = math.exp %x : tensor<?xf32>
      scf.yield %0 : tensor<?xf32>
    } else {
      %0 = arith.mulf %x, %a : tensor<?xf32>
      scf.yield %0 : tensor<?xf32>
    }
    scf.yield %y : tensor<?xf32>
  }
  return %r : tensor<?xf32>
}

// -----

// Constants move into the composite. A marked function is left alone, and keeps its name.
// CHECK-LABEL: func.func private @alpha_0(
// CHECK-NEXT:    math.exp
// CHECK:       func.func private @alpha.mul_0(%arg0: tensor<2xf32>)
// CHECK-NEXT:    arith.constant dense<[1.000000e+00, 2.000000e+00]>
// CHECK:       func.func @constant(
// CHECK-NEXT:    call @alpha_1(%arg0)
func.func private @alpha_0(%a: tensor<2xf32>) -> tensor<2xf32> attributes {flow.codegen = "alpha"} {
  %0 = math.exp %a : tensor<2xf32>
  return %0 : tensor<2xf32>
}
func.func @constant(%a: tensor<2xf32>) -> tensor<2xf32> {
  %w = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %0 = arith.mulf %a, %w : tensor<2xf32>
  return %0 : tensor<2xf32>
}
