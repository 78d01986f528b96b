// RUN: flowir-opt %s --cuda-generate-kernels | FileCheck %s
// RUN: flowir-opt %s --cuda-generate-kernels=tf32=true | FileCheck %s --check-prefix=TF32

// CHECK-LABEL: func.func private @product(
// CHECK-SAME: flow.kernel
// CHECK: gpu.launch
// CHECK: math.fma
// CHECK-NOT: nvvm.mma.sync
// CHECK-LABEL: func.func @main(
// CHECK: call @product(

// TF32: nvvm.convert.float.to.tf32
// TF32: nvvm.mma.sync {{.*}}#nvvm.mma_type<tf32>{{.*}}<m = 16, n = 8, k = 8>
#a = affine_map<(m, n, k) -> (m, k)>
#b = affine_map<(m, n, k) -> (k, n)>
#c = affine_map<(m, n, k) -> (m, n)>
!t = tensor<32x32xf32>
!m = memref<32x32xf32>
flow.executable @product(%a: !t, %c: !t) -> !t {
  %y = linalg.generic {indexing_maps = [#a, #b, #c], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %a : !t, !t) outs(%c : !t) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %term = arith.mulf %left, %right : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> !t
  flow.return %y : !t
}
func.func @main(%a: !m, %c: !m, %y: !m) {
  flow.launch @product ins(%a, %c : !m, !m) outs(%y : !m)
  return
}
