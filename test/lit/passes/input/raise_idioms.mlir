// RUN: flowir-opt %s --flowir-input-pipeline | FileCheck %s

!q = tensor<2x3x4xf32>
!kt = tensor<2x4x3xf32>
!s = tensor<2x3x3xf32>

// CHECK-LABEL: @eager_attention
// CHECK: %[[SCALE:.*]] = arith.constant 5.0{{0*}}e-01 : f32
// CHECK: linalg_ext.attention ins(%arg0, %{{.*}}, %arg2 : {{.*}} scale(%[[SCALE]] : f32) mask(%arg3 :
// CHECK-NOT: zero_masked_rows
// CHECK-NEXT: return
func.func @eager_attention(%q: !q, %kt: !kt, %v: !q, %mask: !s) -> !q {
  %s0 = arith.constant dense<0.0> : !s
  %o0 = arith.constant dense<0.0> : !q
  %root = arith.constant dense<2.0> : !s
  %s = linalg.batch_matmul ins(%q, %kt : !q, !kt) outs(%s0 : !s) -> !s
  %scaled = arith.divf %s, %root : !s
  %masked = arith.addf %mask, %scaled : !s
  %p = linalg.softmax dimension(2) ins(%masked : !s) outs(%s0 : !s) -> !s
  %o = linalg.batch_matmul ins(%p, %v : !s, !q) outs(%o0 : !q) -> !q
  return %o : !q
}

!qh = tensor<2x3x4xf16>
!kth = tensor<2x4x3xf16>
!sh = tensor<2x3x3xf16>

// CHECK-LABEL: @halves_with_sums_in_f32
// CHECK: linalg_ext.attention ins(%arg0, %{{.*}}, %arg2 : tensor<2x3x4xf16>, tensor<2x3x4xf16>, tensor<2x3x4xf16>)
// CHECK-SAME: scale(%{{.*}} : f32) mask(%arg3 : tensor<2x3x3xf32>) {{.*}} -> tensor<2x3x4xf32>
// CHECK-NEXT: return
func.func @halves_with_sums_in_f32(%q: !qh, %kt: !kth, %v: !qh, %mask: !s) -> !q {
  %s0 = arith.constant dense<0.0> : !s
  %o0 = arith.constant dense<0.0> : !q
  %s = linalg.batch_matmul ins(%q, %kt : !qh, !kth) outs(%s0 : !s) -> !s
  %masked = arith.addf %s, %mask : !s
  %p = linalg.softmax dimension(2) ins(%masked : !s) outs(%s0 : !s) -> !s
  %ph = arith.truncf %p : !s to !sh
  %o = linalg.batch_matmul ins(%ph, %v : !sh, !qh) outs(%o0 : !q) -> !q
  return %o : !q
}

// A target may round the weights to the type of the values, which this source does not.
// CHECK-LABEL: @weights_stay_in_f32
// CHECK: linalg_ext.attention ins({{.*}} : tensor<2x3x4xf32>, tensor<2x3x4xf32>, tensor<2x3x4xf32>)
func.func @weights_stay_in_f32(%q: !qh, %kt: !kth, %v: !qh) -> !q {
  %s0 = arith.constant dense<0.0> : !s
  %o0 = arith.constant dense<0.0> : !q
  %s = linalg.batch_matmul ins(%q, %kt : !qh, !kth) outs(%s0 : !s) -> !s
  %p = linalg.softmax dimension(2) ins(%s : !s) outs(%s0 : !s) -> !s
  %o = linalg.batch_matmul ins(%p, %v : !s, !qh) outs(%o0 : !q) -> !q
  return %o : !q
}

// CHECK-LABEL: @softmax_in_f64
// CHECK-NOT: linalg_ext
func.func @softmax_in_f64(%q: !q, %kt: !kt, %v: !q) -> !q {
  %s0 = arith.constant dense<0.0> : !s
  %o0 = arith.constant dense<0.0> : !q
  %s = linalg.batch_matmul ins(%q, %kt : !q, !kt) outs(%s0 : !s) -> !s
  %wide = arith.extf %s : !s to tensor<2x3x3xf64>
  %p = linalg.softmax dimension(2) ins(%wide : tensor<2x3x3xf64>) outs(%wide : tensor<2x3x3xf64>) -> tensor<2x3x3xf64>
  %narrow = arith.truncf %p : tensor<2x3x3xf64> to !s
  %o = linalg.batch_matmul ins(%narrow, %v : !s, !q) outs(%o0 : !q) -> !q
  return %o : !q
}

// CHECK-LABEL: @softmax_over_queries
// CHECK-NOT: linalg_ext
func.func @softmax_over_queries(%q: !q, %kt: !kt, %v: !q) -> !q {
  %s0 = arith.constant dense<0.0> : !s
  %o0 = arith.constant dense<0.0> : !q
  %s = linalg.batch_matmul ins(%q, %kt : !q, !kt) outs(%s0 : !s) -> !s
  %p = linalg.softmax dimension(1) ins(%s : !s) outs(%s0 : !s) -> !s
  %o = linalg.batch_matmul ins(%p, %v : !s, !q) outs(%o0 : !q) -> !q
  return %o : !q
}

// CHECK-LABEL: @probabilities_are_returned
// CHECK-NOT: linalg_ext
func.func @probabilities_are_returned(%q: !q, %kt: !kt, %v: !q) -> (!q, !s) {
  %s0 = arith.constant dense<0.0> : !s
  %o0 = arith.constant dense<0.0> : !q
  %s = linalg.batch_matmul ins(%q, %kt : !q, !kt) outs(%s0 : !s) -> !s
  %p = linalg.softmax dimension(2) ins(%s : !s) outs(%s0 : !s) -> !s
  %o = linalg.batch_matmul ins(%p, %v : !s, !q) outs(%o0 : !q) -> !q
  return %o, %p : !q, !s
}

// CHECK-LABEL: @mask_is_scaled_too
// CHECK-NOT: linalg_ext
func.func @mask_is_scaled_too(%q: !q, %kt: !kt, %v: !q, %mask: !s) -> !q {
  %s0 = arith.constant dense<0.0> : !s
  %o0 = arith.constant dense<0.0> : !q
  %half = arith.constant dense<0.5> : !s
  %s = linalg.batch_matmul ins(%q, %kt : !q, !kt) outs(%s0 : !s) -> !s
  %masked = arith.addf %s, %mask : !s
  %scaled = arith.mulf %masked, %half : !s
  %p = linalg.softmax dimension(2) ins(%scaled : !s) outs(%s0 : !s) -> !s
  %o = linalg.batch_matmul ins(%p, %v : !s, !q) outs(%o0 : !q) -> !q
  return %o : !q
}

#in = affine_map<(i, j) -> (i, j)>
#out = affine_map<(i, j) -> (j)>
#down = {indexing_maps = [#in, #out, #out], iterator_types = ["reduction", "parallel"]}
!x = tensor<5x7xf32>
!v = tensor<7xf32>
!i = tensor<7xi64>

// CHECK-LABEL: @argmax
// CHECK: linalg_ext.arg_compare dimension(0) ins(%arg0 :
// CHECK-NEXT: ^bb0(%[[X:.*]]: f32, %[[BEST:.*]]: f32):
// CHECK-NEXT: %[[NEW:.*]] = arith.maximumf %[[X]], %[[BEST]]
// CHECK-NEXT: %[[WINS:.*]] = arith.cmpf uge, %[[X]], %[[BEST]]
// CHECK-NEXT: linalg_ext.yield %[[NEW]], %[[WINS]]
// CHECK-NEXT: } -> tensor<7xi64>{{$}}
func.func @argmax(%x: !x, %v0: !v, %i0: !i) -> !i {
  %r:2 = linalg.generic #down ins(%x : !x) outs(%v0, %i0 : !v, !i) {
  ^bb0(%e: f32, %best: f32, %at: i64):
    %i = linalg.index 0 : index
    %here = arith.index_cast %i : index to i64
    %new = arith.maximumf %e, %best : f32
    %wins = arith.cmpf uge, %e, %best : f32
    %next = arith.select %wins, %here, %at : i64
    linalg.yield %new, %next : f32, i64
  } -> (!v, !i)
  return %r#1 : !i
}

// CHECK-LABEL: @index_is_unused
// CHECK-NOT: linalg_ext
func.func @index_is_unused(%x: !x, %v0: !v, %i0: !i) -> !v {
  %r:2 = linalg.generic #down ins(%x : !x) outs(%v0, %i0 : !v, !i) {
  ^bb0(%e: f32, %best: f32, %at: i64):
    %i = linalg.index 0 : index
    %here = arith.index_cast %i : index to i64
    %new = arith.maximumf %e, %best : f32
    %wins = arith.cmpf ogt, %e, %best : f32
    %next = arith.select %wins, %here, %at : i64
    linalg.yield %new, %next : f32, i64
  } -> (!v, !i)
  return %r#0 : !v
}

// CHECK-LABEL: @index_of_another_loop
// CHECK-NOT: linalg_ext
func.func @index_of_another_loop(%x: !x, %v0: !v, %i0: !i) -> !i {
  %r:2 = linalg.generic #down ins(%x : !x) outs(%v0, %i0 : !v, !i) {
  ^bb0(%e: f32, %best: f32, %at: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %new = arith.maximumf %e, %best : f32
    %wins = arith.cmpf ogt, %e, %best : f32
    %next = arith.select %wins, %here, %at : i64
    linalg.yield %new, %next : f32, i64
  } -> (!v, !i)
  return %r#1 : !i
}
