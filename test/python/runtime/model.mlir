// Looks up rows of a table, multiplies them by weights, and takes the exponential.
!rows = tensor<?x4xf32>
func.func @main(%ids: tensor<?xi64>, %scale: f32) -> !rows {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %table = arith.constant dense<[[1.0, 2.0, 3.0, 4.0], [0.0, -1.0, 0.0, 1.0], [2.0, 0.0, -2.0, 0.5]]> : tensor<3x4xf32>
  %weights = arith.constant dense<[[1.0, 0.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0], [0.0, 1.0, 1.0, 0.0], [0.0, 0.0, 1.0, -1.0]]> : tensor<4x4xf32>
  %n = tensor.dim %ids, %c0 : tensor<?xi64>
  %empty = tensor.empty(%n) : !rows
  %rows = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<?xi64>) outs(%empty : !rows) {
  ^bb0(%id: i64, %unused: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %value = tensor.extract %table[%row, %column] : tensor<3x4xf32>
    %scaled = arith.mulf %value, %scale : f32
    linalg.yield %scaled : f32
  } -> !rows
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !rows) -> !rows
  %product = linalg.matmul ins(%rows, %weights : !rows, tensor<4x4xf32>) outs(%zeros : !rows) -> !rows
  %result = linalg.exp ins(%product : !rows) outs(%empty : !rows) -> !rows
  return %result : !rows
}
