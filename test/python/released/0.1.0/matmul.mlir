!t = tensor<64x64xf32>
func.func @main(%A: !t, %B: !t) -> !t {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !t
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %C = linalg.matmul {sched.block = "C"} ins(%A, %B : !t, !t) outs(%zeros : !t) -> !t
  return %C : !t
}
