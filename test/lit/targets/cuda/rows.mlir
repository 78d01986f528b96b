// RUN: flowir-opt %s --split-input-file --flowir-cuda-pipeline=stop=memory --lower-workspace --cuda-offload-loops \
// RUN:   --host-booleans-to-bytes --cuda-outline-launches --cuda-convert-to-nvvm | FileCheck %s

// Two warps take a row. Each of the two reductions goes by shuffles, then through shared memory.
// CHECK-LABEL: llvm.func @softmax_dispatch_0_kernel(
// CHECK-SAME: nvvm.maxntid = array<i32: 64, 1, 1>
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK: llvm.store {{.*}} : f32, !llvm.ptr<3>
// CHECK: nvvm.barrier0
// CHECK: nvvm.shfl.sync bfly
// CHECK: llvm.call @__nv_expf
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK: nvvm.barrier0
// CHECK: llvm.store {{.*}} {alignment = 16 : i64} : vector<4xf32>
// CHECK-NOT: nvvm.kernel
func.func @softmax(%x: tensor<8x1024xf32>) -> tensor<8x1024xf32> {
  %empty = tensor.empty() : tensor<8x1024xf32>
  %y = linalg.softmax dimension(1) ins(%x : tensor<8x1024xf32>) outs(%empty : tensor<8x1024xf32>) -> tensor<8x1024xf32>
  return %y : tensor<8x1024xf32>
}

// -----

// The unused maximum stays in registers: the kernel has no buffer for it.
// CHECK-LABEL: llvm.func @argmax_dispatch_0_kernel(
// CHECK-SAME: %{{[a-z0-9]+}}: !llvm.ptr, %{{[a-z0-9]+}}: !llvm.ptr)
// CHECK-NOT: llvm.alloca
// CHECK: llvm.fcmp "uno"
// CHECK: nvvm.shfl.sync bfly
// CHECK-NOT: llvm.store {{.*}} : f32
// CHECK: llvm.store {{.*}} : i32, !llvm.ptr
#row = affine_map<(i, j) -> (i)>
func.func @argmax(%x: tensor<8x128xf32>) -> tensor<8xi32> {
  %lowest = arith.constant dense<0xFF800000> : tensor<8xf32>
  %zeros = arith.constant dense<0> : tensor<8xi32>
  %both:2 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, #row, #row],
                            iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<8x128xf32>) outs(%lowest, %zeros : tensor<8xf32>, tensor<8xi32>) {
  ^bb0(%candidate: f32, %best: f32, %at: i32):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i32
    %wins = arith.cmpf ogt, %candidate, %best : f32
    %value = arith.select %wins, %candidate, %best : f32
    %index = arith.select %wins, %here, %at : i32
    linalg.yield %value, %index : f32, i32
  } -> (tensor<8xf32>, tensor<8xi32>)
  return %both#1 : tensor<8xi32>
}
