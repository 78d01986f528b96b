// B[IB[i]] = A[IA[i]]
func.func @main(%A: memref<16xf32>, %IA: memref<4xindex>, %B: memref<8xf32>, %IB: memref<4xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  scf.for %i = %c0 to %c4 step %c1 {
    %from = memref.load %IA[%i] : memref<4xindex>
    %value = memref.load %A[%from] : memref<16xf32>
    %to = memref.load %IB[%i] : memref<4xindex>
    memref.store %value, %B[%to] : memref<8xf32>
  } {sched.block = "B"}
  return
}
