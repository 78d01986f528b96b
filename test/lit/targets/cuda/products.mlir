// RUN: flowir-opt %s --split-input-file --flowir-cuda-pipeline=stop=memory --lower-workspace --cuda-offload-loops \
// RUN:   --host-booleans-to-bytes --cuda-outline-launches --cuda-convert-to-nvvm | FileCheck %s

// CHECK: llvm.mlir.global external @__dynamic_shmem__0() {addr_space = 3
// CHECK-LABEL: llvm.func @single_dispatch_0_kernel(
// CHECK: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg
// CHECK: nvvm.cp.async.wait.group 2
// CHECK-NEXT: nvvm.barrier0
// CHECK: llvm.load {{.*}} : !llvm.ptr<3> -> vector<4xf32>
// CHECK: llvm.call @__nv_fmaf
// CHECK-NOT: nvvm.mma
// CHECK: llvm.call @__nv_tanhf
// CHECK: llvm.store {{.*}} {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr
// CHECK-NOT: nvvm.kernel
!m = tensor<128x128xf32>
func.func @single(%a: !m, %b: !m, %c: !m) -> !m {
  %product = linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m) -> !m
  %y = math.tanh %product : !m
  return %y : !m
}

// -----

// CHECK-LABEL: llvm.func @half_dispatch_0_kernel(
// CHECK: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg
// CHECK: nvvm.cp.async.commit.group
// CHECK: nvvm.cp.async.wait.group 2
// CHECK: nvvm.cp.async.shared.global
// CHECK: nvvm.ldmatrix {{.*}}#nvvm.mma_layout<row>
// CHECK: nvvm.ldmatrix {{.*}}#nvvm.mma_layout<col>
// CHECK: nvvm.mma.sync {{.*}}#nvvm.mma_type<bf16>{{.*}}<m = 16, n = 8, k = 16>
!h = tensor<256x256xbf16>
!f = tensor<256x256xf32>
func.func @half(%a: !h, %b: !h, %c: !f) -> !f {
  %y = linalg.matmul ins(%a, %b : !h, !h) outs(%c : !f) -> !f
  return %y : !f
}

// -----

// One kernel, whose copies read no bytes where the padding is.
// CHECK-LABEL: llvm.func @convolution_dispatch_0_kernel(
// CHECK: %[[BYTES:.*]] = llvm.select {{.*}} : i1, i32
// CHECK: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg, %[[BYTES]]
// CHECK: nvvm.mma.sync
// CHECK-NOT: nvvm.kernel
!out = tensor<1x8x8x32xf32>
func.func @convolution(%x: tensor<1x8x8x32xf16>, %w: tensor<3x3x32x32xf16>, %init: !out) -> !out {
  %zero = arith.constant 0.0 : f16
  %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%n: index, %h: index, %v: index, %c: index):
    tensor.yield %zero : f16
  } : tensor<1x8x8x32xf16> to tensor<1x10x10x32xf16>
  %y = linalg.conv_2d_nhwc_hwcf ins(%padded, %w : tensor<1x10x10x32xf16>, tensor<3x3x32x32xf16>)
      outs(%init : !out) -> !out
  return %y : !out
}

// -----

// The only buffers are Q, K, V and the result: the scores never reach global memory.
// CHECK-LABEL: llvm.func @attention_dispatch_0_kernel(
// CHECK-SAME: %{{[a-z0-9]+}}: !llvm.ptr, %{{[a-z0-9]+}}: !llvm.ptr, %{{[a-z0-9]+}}: !llvm.ptr, %{{[a-z0-9]+}}: !llvm.ptr)
// CHECK: nvvm.mma.sync
// CHECK: nvvm.shfl.sync bfly
// CHECK: llvm.call @__nv_expf
// CHECK: nvvm.mma.sync
// CHECK-NOT: nvvm.kernel
!t = tensor<4x256x64xf16>
func.func @attention(%q: !t, %k: !t, %v: !t) -> !t {
  %scale = arith.constant 0.125 : f16
  %empty = tensor.empty() : !t
  %y = linalg_ext.attention ins(%q, %k, %v : !t, !t, !t) scale(%scale : f16) outs(%empty : !t) -> !t
  return %y : !t
}
