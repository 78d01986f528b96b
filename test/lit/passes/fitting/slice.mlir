// RUN: flowir-opt %s --split-input-file --slice-dispatches="budget=2048" | FileCheck %s
// RUN: flowir-opt %s --split-input-file --slice-dispatches | FileCheck %s --check-prefix=FREE

// FREE-NOT: scf.for

// A slice has the halo that the window needs, and only the result is assembled.
// CHECK-LABEL: func.func @halo
// CHECK-SAME: flowir.savings
// CHECK: scf.for %{{.*}} iter_args(%[[WHOLE:.*]] = %{{.*}}) -> (tensor<398xf32>)
// CHECK: %[[A:.*]] = flow.dispatch @exp_slice({{.*}}) -> tensor<{{[0-9][0-9][0-9]}}xf32>
// CHECK: %[[B:.*]] = flow.dispatch @window_slice(%[[A]],
// CHECK: tensor.insert_slice %[[B]] into %[[WHOLE]]
#all = affine_map<(i) -> (i)>
flow.executable @exp(%x: tensor<798xf32>) -> tensor<798xf32> {
  %e = tensor.empty() : tensor<798xf32>
  %y = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]}
      ins(%x : tensor<798xf32>) outs(%e : tensor<798xf32>) {
  ^bb0(%a: f32, %o: f32):
    %b = math.exp %a : f32
    linalg.yield %b : f32
  } -> tensor<798xf32>
  flow.return %y : tensor<798xf32>
}
flow.executable @window(%x: tensor<798xf32>) -> tensor<398xf32> {
  %zero = arith.constant dense<0.0> : tensor<398xf32>
  %taps = tensor.empty() : tensor<4xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, k) -> (2 * i + k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%x, %taps : tensor<798xf32>, tensor<4xf32>) outs(%zero : tensor<398xf32>) {
  ^bb0(%a: f32, %t: f32, %o: f32):
    %b = arith.addf %a, %o : f32
    linalg.yield %b : f32
  } -> tensor<398xf32>
  flow.return %y : tensor<398xf32>
}
func.func @halo(%x: tensor<798xf32>) -> tensor<398xf32> {
  %a = flow.dispatch @exp(%x) : (tensor<798xf32>) -> tensor<798xf32>
  %b = flow.dispatch @window(%a) : (tensor<798xf32>) -> tensor<398xf32>
  return %b : tensor<398xf32>
}

// -----

// A dynamic batch becomes a loop whose slices have a static size.
// CHECK-LABEL: func.func @batch
// CHECK: scf.for
// CHECK: flow.dispatch @repeat_slice({{.*}}) -> tensor<1x512xf32>
// CHECK: flow.dispatch @sum_slice({{.*}}) -> tensor<1xf32>
#rows = affine_map<(i, j) -> (i)>
#all = affine_map<(i, j) -> (i, j)>
flow.executable @repeat(%x: tensor<?xf32>, %n: index) -> tensor<?x512xf32> {
  %e = tensor.empty(%n) : tensor<?x512xf32>
  %y = linalg.generic {indexing_maps = [#rows, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<?xf32>) outs(%e : tensor<?x512xf32>) {
  ^bb0(%a: f32, %o: f32):
    linalg.yield %a : f32
  } -> tensor<?x512xf32>
  flow.return %y : tensor<?x512xf32>
}
flow.executable @sum(%x: tensor<?x512xf32>, %start: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.generic {indexing_maps = [#all, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<?x512xf32>) outs(%start : tensor<?xf32>) {
  ^bb0(%a: f32, %o: f32):
    %b = arith.addf %a, %o : f32
    linalg.yield %b : f32
  } -> tensor<?xf32>
  flow.return %y : tensor<?xf32>
}
func.func @batch(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %a = flow.dispatch @repeat(%x, %n) : (tensor<?xf32>, index) -> tensor<?x512xf32> dims(%n)
  %b = flow.dispatch @sum(%a, %x) : (tensor<?x512xf32>, tensor<?xf32>) -> tensor<?xf32> dims(%n)
  return %b : tensor<?xf32>
}
