func.func @main(%a: tensor<4xf32>, %x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %product = arith.mulf %a, %x : tensor<4xf32>
  %sum = arith.addf %y, %product : tensor<4xf32>
  return %sum : tensor<4xf32>
}
