// RUN: flowir-opt %s --linalg-generalize-named-ops --flow-mark-reusable-operands | FileCheck %s

!t = tensor<8x8xf32>

// CHECK-LABEL: @transposed_is_not
// CHECK-SAME: flow.reusable = array<i64: 0>
flow.executable @transposed_is_not(%x: !t, %y: !t) -> !t {
  %empty = tensor.empty() : !t
  %turned = linalg.transpose ins(%y : !t) outs(%empty : !t) permutation = [1, 0]
  %sum = linalg.add ins(%x, %turned : !t, !t) outs(%empty : !t) -> !t
  flow.return %sum : !t
}

// CHECK-LABEL: @factors_are_not
// CHECK-SAME: flow.reusable = array<i64: 2>
flow.executable @factors_are_not(%a: !t, %b: !t, %c: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %product = linalg.matmul ins(%a, %b : !t, !t) outs(%zeros : !t) -> !t
  %sum = linalg.add ins(%product, %c : !t, !t) outs(%zeros : !t) -> !t
  flow.return %sum : !t
}

// Several threads of a GPU may read a sum's start, while one of them writes the result.
// CHECK-LABEL: @start_is_not
// CHECK-NOT: flow.reusable
flow.executable @start_is_not(%a: !t, %b: !t, %c: !t) -> !t {
  %product = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  flow.return %product : !t
}

// CHECK-LABEL: @own_row
// CHECK-SAME: flow.reusable = array<i64: 0>
flow.executable @own_row(%x: !t, %start: tensor<8xf32>) -> !t {
  %sums = linalg.reduce { arith.addf } ins(%x : !t) outs(%start : tensor<8xf32>) dimensions = [1]
  %spread = linalg.broadcast ins(%sums : tensor<8xf32>) outs(%x : !t) dimensions = [1]
  flow.return %spread : !t
}

// CHECK-LABEL: @other_rows
// CHECK-NOT: flow.reusable
flow.executable @other_rows(%x: !t, %start: tensor<8xf32>) -> !t {
  %sums = linalg.reduce { arith.addf } ins(%x : !t) outs(%start : tensor<8xf32>) dimensions = [0]
  %spread = linalg.broadcast ins(%sums : tensor<8xf32>) outs(%x : !t) dimensions = [1]
  flow.return %spread : !t
}
