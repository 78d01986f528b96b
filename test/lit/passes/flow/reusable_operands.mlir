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

// CHECK-LABEL: @first_of_two
// CHECK-SAME: flow.reusable = array<i64: 0>
flow.executable @first_of_two(%x: !t, %start: tensor<f32>) -> (!t, tensor<f32>) {
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      outs(%x : !t) attrs = {flow.step = 0} {
  ^bb0(%old: f32):
    %new = arith.negf %old : f32
    linalg.yield %new : f32
  } -> !t
  %sum = linalg.reduce { arith.addf } ins(%y : !t) outs(%start : tensor<f32>) dimensions = [0, 1]
  flow.return %y, %sum : !t, tensor<f32>
}

// CHECK-LABEL: @read_for_the_second
// CHECK-NOT: flow.reusable
flow.executable @read_for_the_second(%x: !t, %start: tensor<f32>) -> (!t, tensor<f32>) {
  %y = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %sum = linalg.reduce { arith.addf } ins(%x : !t) outs(%start : tensor<f32>) dimensions = [0, 1]
  flow.return %y, %sum : !t, tensor<f32>
}

// CHECK-LABEL: @read_by_the_second
// CHECK-NOT: flow.reusable
flow.executable @read_by_the_second(%x: !t, %half: tensor<8x4xf32>) -> (!t, tensor<8x4xf32>) {
  %y = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %part = tensor.extract_slice %x[0, 4] [8, 4] [1, 1] : !t to tensor<8x4xf32>
  flow.return %y, %part : !t, tensor<8x4xf32>
}
