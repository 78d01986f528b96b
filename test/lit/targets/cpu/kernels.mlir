// RUN: flowir-opt %s --split-input-file --flowir-cpu-pipeline="stop=kernels cpu=x86-64-v3 threads=2" | FileCheck %s

// Each worker packs a panel of its own, and the tile is six rows of two registers.
// CHECK: func.func private @product_dispatch_0
// CHECK-SAME: flow.kernel
// CHECK: memref.alloc() {{.*}} memref<8192xf32>
// CHECK: scf.forall
// CHECK: flow.worker_id
// CHECK-COUNT-6: vector.fma {{.*}} : vector<16xf32>
!t = tensor<256x256xf32>
func.func @product(%a: !t, %b: !t, %c: !t) -> !t {
  %r = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %r : !t
}

// -----

// A small kernel stays on one thread, and exp is a polynomial.
// CHECK: func.func private @small_dispatch_0
// CHECK-NOT: scf.forall
// CHECK-NOT: math.exp
// CHECK: vector.store
func.func @small(%x: tensor<64xf32>) -> tensor<64xf32> {
  %r = math.exp %x : tensor<64xf32>
  return %r : tensor<64xf32>
}

// -----

// The end of a dynamic size is masked.
// CHECK: func.func private @dynamic_dispatch_0
// CHECK: vector.load
// CHECK: vector.maskedload
// CHECK: vector.maskedstore
func.func @dynamic(%x: tensor<?xi32>) -> tensor<?xi32> {
  %r = arith.muli %x, %x : tensor<?xi32>
  return %r : tensor<?xi32>
}
