// RUN: flowir-opt %s --split-input-file --flowir-cuda-pipeline=stop=memory --lower-workspace --cuda-offload-loops \
// RUN:   --host-booleans-to-bytes --cuda-outline-launches --cuda-convert-to-nvvm | FileCheck %s

// CHECK-LABEL: llvm.func @scale_dispatch_0_kernel(
// CHECK-SAME: nvvm.kernel
// CHECK-DAG: nvvm.read.ptx.sreg.ctaid.x
// CHECK-DAG: nvvm.read.ptx.sreg.tid.x
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<8xf16>
// CHECK: llvm.fmul {{.*}} : vector<8xf16>
// CHECK: llvm.store {{.*}} {alignment = 16 : i64} : vector<8xf16>
func.func @scale(%x: tensor<64x256xf16>) -> tensor<64x256xf16> {
  %y = arith.mulf %x, %x : tensor<64x256xf16>
  return %y : tensor<64x256xf16>
}

// -----

// A bad index is reported through the status word, and the thread leaves before it loads.
// CHECK: cuda.messages = [{{.*}}an index is out of range
// CHECK-LABEL: llvm.func @gather_dispatch_0_kernel(
// CHECK: llvm.icmp "ult"
// CHECK: llvm.store {{.*}} : i32, !llvm.ptr<1>
// CHECK: nvvm.exit
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<4xf32>
func.func @gather(%table: tensor<100x64xf32>, %rows: tensor<8xi64>) -> tensor<8x64xf32> {
  %empty = tensor.empty() : tensor<8x64xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      ins(%rows : tensor<8xi64>) outs(%empty : tensor<8x64xf32>) {
  ^bb0(%row: i64, %out: f32):
    %i = arith.index_cast %row : i64 to index
    %j = linalg.index 1 : index
    %element = tensor.extract %table[%i, %j] : tensor<100x64xf32>
    linalg.yield %element : f32
  } -> tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}

// -----

// CHECK-LABEL: llvm.func @transpose_dispatch_0_kernel(
// CHECK: nvvm.cp.async.shared.global
// CHECK: nvvm.cp.async.wait.group 0
// CHECK: nvvm.barrier0
// CHECK: llvm.store {{.*}} {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr
func.func @transpose(%x: tensor<64x128xf32>) -> tensor<128x64xf32> {
  %empty = tensor.empty() : tensor<128x64xf32>
  %y = linalg.transpose ins(%x : tensor<64x128xf32>) outs(%empty : tensor<128x64xf32>) permutation = [1, 0]
  return %y : tensor<128x64xf32>
}
