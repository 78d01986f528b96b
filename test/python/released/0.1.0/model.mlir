// A packed product with a dynamic batch, a softmax, and a call in a loop.
func.func private @double(%x: tensor<?x24xf32>) -> tensor<?x24xf32> {
  %y = arith.addf %x, %x : tensor<?x24xf32>
  return %y : tensor<?x24xf32>
}
func.func @main(%x: tensor<?x8xf32>, %trips: index) -> tensor<?x24xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  // w[i, j] = (i * j % 5 - 2) / 8
  %w = arith.constant dense<[
    [-0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25],
    [-0.25, -0.125, 0.0, 0.125, 0.25, -0.25, -0.125, 0.0, 0.125, 0.25, -0.25, -0.125, 0.0, 0.125, 0.25, -0.25, -0.125, 0.0, 0.125, 0.25, -0.25, -0.125, 0.0, 0.125],
    [-0.25, 0.0, 0.25, -0.125, 0.125, -0.25, 0.0, 0.25, -0.125, 0.125, -0.25, 0.0, 0.25, -0.125, 0.125, -0.25, 0.0, 0.25, -0.125, 0.125, -0.25, 0.0, 0.25, -0.125],
    [-0.25, 0.125, -0.125, 0.25, 0.0, -0.25, 0.125, -0.125, 0.25, 0.0, -0.25, 0.125, -0.125, 0.25, 0.0, -0.25, 0.125, -0.125, 0.25, 0.0, -0.25, 0.125, -0.125, 0.25],
    [-0.25, 0.25, 0.125, 0.0, -0.125, -0.25, 0.25, 0.125, 0.0, -0.125, -0.25, 0.25, 0.125, 0.0, -0.125, -0.25, 0.25, 0.125, 0.0, -0.125, -0.25, 0.25, 0.125, 0.0],
    [-0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25, -0.25],
    [-0.25, -0.125, 0.0, 0.125, 0.25, -0.25, -0.125, 0.0, 0.125, 0.25, -0.25, -0.125, 0.0, 0.125, 0.25, -0.25, -0.125, 0.0, 0.125, 0.25, -0.25, -0.125, 0.0, 0.125],
    [-0.25, 0.0, 0.25, -0.125, 0.125, -0.25, 0.0, 0.25, -0.125, 0.125, -0.25, 0.0, 0.25, -0.125, 0.125, -0.25, 0.0, 0.25, -0.125, 0.125, -0.25, 0.0, 0.25, -0.125]]> : tensor<8x24xf32>
  %rows = tensor.dim %x, %c0 : tensor<?x8xf32>
  %empty = tensor.empty(%rows) : tensor<?x24xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x24xf32>) -> tensor<?x24xf32>
  %product = linalg.matmul ins(%x, %w : tensor<?x8xf32>, tensor<8x24xf32>)
                           outs(%zeros : tensor<?x24xf32>) -> tensor<?x24xf32>
  %scaled = scf.for %i = %c0 to %trips step %c1 iter_args(%v = %product) -> tensor<?x24xf32> {
    %next = func.call @double(%v) : (tensor<?x24xf32>) -> tensor<?x24xf32>
    scf.yield %next : tensor<?x24xf32>
  }
  %y = linalg.softmax dimension(1) ins(%scaled : tensor<?x24xf32>)
                      outs(%empty : tensor<?x24xf32>) -> tensor<?x24xf32>
  return %y : tensor<?x24xf32>
}
