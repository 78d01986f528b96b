// RUN: flowir-opt %s --load-passes=%S/Inputs/mocks.py \
// RUN:   --run-codegen="entries=flatten options=alpha.scratch=true" --cse | FileCheck %s

// CHECK: #[[BYTES:.*]] = affine_map<()[s0] -> (s0 * 8)>
// CHECK: func.func private @flat(memref<?x4xf32>, memref<?xf32>)
// CHECK-SAME: mem.need = {bytes = #[[BYTES]]}

// A marked function that is named as an entry stays, as a call. Its assertion moves to the caller.
// CHECK: func.func @flatten(
// CHECK:   %[[ROWS:.*]] = tensor.dim %arg0
// CHECK:   cf.assert
// CHECK:   %[[SIZE:.*]] = arith.muli %c4, %[[ROWS]]
// CHECK:   flow.external_call @flat(%arg0){{.*}}%[[SIZE]]
func.func @flatten(%x: tensor<?x4xf32>) -> tensor<?xf32>
    attributes {flow.codegen = "alpha", flow.symbol = "flat"} {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %ok = arith.cmpi ne, %rows, %c0 : index
  cf.assert %ok, "no rows"
  %0 = tensor.collapse_shape %x [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
  return %0 : tensor<?xf32>
}

// No caller could allocate this result, so FlowIR keeps it.
// CHECK-LABEL: func.func @main(
// CHECK-NEXT:    tensor.extract
// CHECK-NEXT:    tensor.empty
func.func private @sized_by_data(%n: tensor<index>) -> tensor<?xf32>
    attributes {flow.codegen = "alpha"} {
  %size = tensor.extract %n[] : tensor<index>
  %0 = tensor.empty(%size) : tensor<?xf32>
  return %0 : tensor<?xf32>
}

func.func @main(%n: tensor<index>) -> tensor<?xf32> {
  %0 = call @sized_by_data(%n) : (tensor<index>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
