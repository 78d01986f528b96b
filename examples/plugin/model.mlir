!t = tensor<8x8xf32>

func.func @main(%x: !t, %w: !t, %mean: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %product = linalg.matmul ins(%x, %w : !t, !t) outs(%zeros : !t) -> !t
  %active = "toy.leaky_relu"(%product) {slope = 0.1} : (!t) -> !t
  %change = arith.subf %active, %x : !t
  %centered = arith.subf %change, %mean : !t
  %y = math.tanh %centered : !t
  return %y : !t
}
