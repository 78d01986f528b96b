// DEFINE: %{opt} = flowir-opt --load-passes=%S/Inputs/mocks.py
// RUN: %{opt} %s --run-codegen="entries=named options=beta.level=3" 2>%t.log >%t.mlir
// RUN: cat %t.log %t.mlir | FileCheck %s
// RUN: FileCheck %s --check-prefix=DEAD < %t.mlir
// RUN: %{opt} %t.mlir --partition-for-backends=backends=beta --run-codegen | FileCheck %s --check-prefix=AGAIN
// RUN: %{opt} %s --run-codegen=options=alpha.decline=scale_two | FileCheck %s --check-prefix=DECLINED

// Each back end is invoked once, in the order of their names, with what the entries reach.
// Two functions that differ only in a constant stay two, and equal constants have one name.
// CHECK:      // alpha is invoked with level 0
// CHECK-NEXT: // function scale_one uses [[ONE:constant_[0-9a-f]+]];
// CHECK-NEXT: // function scale_two uses [[TWO:constant_[0-9a-f]+]];
// CHECK-NEXT: // beta is invoked with level 3
// CHECK-NEXT: // function shift uses [[ONE]];
// CHECK-NEXT: module attributes {flow.external_constants = {
// CHECK-DAG:    [[ONE]] = dense<[1.000000e+00, 2.000000e+00]>
// CHECK-DAG:    [[TWO]] = dense<[1.000000e+00, 3.000000e+00]>
// CHECK:        {backend = "alpha", blobs = {code = dense<[1, 2]> : tensor<2xi8>}
// CHECK-SAME:     symbols = ["scale_one", "scale_two"]
// CHECK-SAME:   {backend = "beta"

// DEAD-NOT: @unreached
// DEAD-NOT: @unused_helper
// DEAD-NOT: flow.codegen
// DEAD-NOT: arith.constant

// A second run adds a module, and keeps the first two and their constants.
// AGAIN:      flow.external_constants = {constant_{{[0-9a-f]+}} = dense<{{[^>]*}}> : tensor<2xf32>, constant_
// AGAIN-SAME: symbols = ["scale_one", "scale_two"]
// AGAIN-SAME: symbols = ["shift"]
// AGAIN-SAME: symbols = ["beta_0"]
// AGAIN:      func.func public @named(
// AGAIN:        flow.external_call @shift(
// AGAIN-NEXT:   flow.external_call @beta_0(

// CHECK: func.func private @shift(memref<2xf32>, memref<2xf32>) attributes {flow.external = "beta"}
func.func private @shift(%x: tensor<2xf32>) -> tensor<2xf32> attributes {flow.codegen = "beta"} {
  %w = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %0 = arith.addf %x, %w : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK: func.func private @scale_one(memref<2xf32>, memref<2xf32>) attributes {flow.external = "alpha"}
func.func @one(%x: tensor<2xf32>) -> tensor<2xf32>
    attributes {flow.codegen = "alpha", flow.symbol = "scale_one"} {
  %w = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %0 = arith.mulf %x, %w : tensor<2xf32>
  return %0 : tensor<2xf32>
}

func.func private @two(%x: tensor<2xf32>) -> tensor<2xf32>
    attributes {flow.codegen = "alpha", flow.symbol = "scale_two"} {
  %w = arith.constant dense<[1.0, 3.0]> : tensor<2xf32>
  %0 = arith.mulf %x, %w : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// Public, but a back end owns it, so it is no entry.
func.func @unreached(%x: tensor<2xf32>) -> tensor<2xf32> attributes {flow.codegen = "alpha"} {
  return %x : tensor<2xf32>
}

func.func private @unused_helper(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @unreached(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: func.func private @helper(
// CHECK-NEXT:    flow.external_call @scale_two(
// DECLINED:      symbols = ["scale_one"]
// DECLINED-NOT:  @scale_two
// DECLINED:    func.func private @helper(
// DECLINED-NEXT: arith.constant dense<[1.000000e+00, 3.000000e+00]>
// DECLINED-NEXT: arith.mulf
func.func private @helper(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @two(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: func.func @main(
// CHECK-NEXT:    flow.external_call @scale_one(
// CHECK-NEXT:    flow.external_call @scale_one(
// CHECK-NEXT:    call @helper(
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @one(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = call @one(%0) : (tensor<2xf32>) -> tensor<2xf32>
  %2 = call @helper(%1) : (tensor<2xf32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: func.func public @named(
// CHECK-NEXT:    flow.external_call @shift(
// DECLINED-NOT: @named
func.func private @named(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @shift(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = math.exp %0 : tensor<2xf32>
  return %1 : tensor<2xf32>
}
