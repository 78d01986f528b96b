#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d2, d1)>
#map3 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map4 = affine_map<(d0) -> (d0)>
#map5 = affine_map<(d0, d1) -> (d0)>
module attributes {flowir.cpu = "x86-64", flowir.cpu_features = "+sse,+sse2", flowir.threads = 2 : i64, flowir.triple = "x86_64-unknown-linux-gnu"} {
  func.func private @double(%arg0: tensor<?x24xf32>) -> tensor<?x24xf32> {
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x24xf32>
    %0 = tensor.empty(%dim) : tensor<?x24xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<?x24xf32>) outs(%0 : tensor<?x24xf32>) {
    ^bb0(%in: f32, %out: f32):
      %2 = arith.addf %in, %in : f32
      linalg.yield %2 : f32
    } -> tensor<?x24xf32>
    return %1 : tensor<?x24xf32>
  }
  func.func @main(%arg0: tensor<?x8xf32>, %arg1: index) -> tensor<?x24xf32> {
    %c1 = arith.constant 1 : index
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant dense<"0x000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E000080BE000000000000803E000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE000000000000803E000000BE000080BE0000003E000000BE0000803E00000000000080BE0000003E000000BE0000803E00000000000080BE0000003E000000BE0000803E00000000000080BE0000003E000000BE0000803E00000000000080BE0000003E000000BE0000803E000080BE0000803E0000003E00000000000000BE000080BE0000803E0000003E00000000000000BE000080BE0000803E0000003E00000000000000BE000080BE0000803E0000003E00000000000000BE000080BE0000803E0000003E00000000000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E000080BE000000000000803E000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE000000000000803E000000BE"> : tensor<8x24xf32>
    %cst_1 = arith.constant 0x42F0000000000000 : f64
    %cst_2 = arith.constant 0xFF800000 : f32
    %cst_3 = arith.constant 2.400000e+01 : f64
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x8xf32>
    %0 = arith.index_cast %dim : index to i64
    %1 = arith.sitofp %0 : i64 to f64
    %2 = arith.mulf %1, %cst_3 : f64
    %3 = arith.cmpf ole, %2, %cst_1 : f64
    cf.assert %3, "a tensor would have more than 2^48 elements"
    %4 = tensor.empty(%dim) : tensor<?x24xf32>
    %5 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel"]} outs(%4 : tensor<?x24xf32>) {
    ^bb0(%out: f32):
      linalg.yield %cst : f32
    } -> tensor<?x24xf32>
    %6 = linalg.generic {indexing_maps = [#map1, #map2, #map3], iterator_types = ["parallel", "parallel", "reduction"]} ins(%arg0, %cst_0 : tensor<?x8xf32>, tensor<8x24xf32>) outs(%5 : tensor<?x24xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %17 = arith.mulf %in, %in_5 : f32
      %18 = arith.addf %out, %17 : f32
      linalg.yield %18 : f32
    } -> tensor<?x24xf32>
    %7 = scf.for %arg2 = %c0 to %arg1 step %c1 iter_args(%arg3 = %6) -> (tensor<?x24xf32>) {
      %17 = func.call @double(%arg3) : (tensor<?x24xf32>) -> tensor<?x24xf32>
      scf.yield %17 : tensor<?x24xf32>
    }
    %dim_4 = tensor.dim %7, %c0 : tensor<?x24xf32>
    %8 = tensor.empty(%dim_4) : tensor<?xf32>
    %9 = tensor.empty(%dim_4) : tensor<?x24xf32>
    %10 = linalg.generic {indexing_maps = [#map4], iterator_types = ["parallel"]} outs(%8 : tensor<?xf32>) {
    ^bb0(%out: f32):
      linalg.yield %cst_2 : f32
    } -> tensor<?xf32>
    %11 = linalg.generic {indexing_maps = [#map, #map5], iterator_types = ["parallel", "reduction"]} ins(%7 : tensor<?x24xf32>) outs(%10 : tensor<?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %17 = arith.maximumf %in, %out : f32
      linalg.yield %17 : f32
    } -> tensor<?xf32>
    %12 = linalg.generic {indexing_maps = [#map, #map5, #map], iterator_types = ["parallel", "parallel"]} ins(%7, %11 : tensor<?x24xf32>, tensor<?xf32>) outs(%9 : tensor<?x24xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %17 = arith.subf %in, %in_5 : f32
      %18 = math.exp %17 : f32
      linalg.yield %18 : f32
    } -> tensor<?x24xf32>
    %13 = linalg.generic {indexing_maps = [#map4], iterator_types = ["parallel"]} outs(%8 : tensor<?xf32>) {
    ^bb0(%out: f32):
      linalg.yield %cst : f32
    } -> tensor<?xf32>
    %14 = linalg.generic {indexing_maps = [#map, #map5], iterator_types = ["parallel", "reduction"]} ins(%12 : tensor<?x24xf32>) outs(%13 : tensor<?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %17 = arith.addf %in, %out : f32
      linalg.yield %17 : f32
    } -> tensor<?xf32>
    %15 = linalg.generic {indexing_maps = [#map, #map5, #map], iterator_types = ["parallel", "parallel"]} ins(%12, %14 : tensor<?x24xf32>, tensor<?xf32>) outs(%9 : tensor<?x24xf32>) {
    ^bb0(%in: f32, %in_5: f32, %out: f32):
      %17 = arith.divf %in, %in_5 : f32
      linalg.yield %17 : f32
    } -> tensor<?x24xf32>
    %16 = arith.cmpi eq, %dim_4, %dim : index
    cf.assert %16, "shapes do not agree: dimension 0 of operand 1 must equal dimension 0 of operand 0"
    return %15 : tensor<?x24xf32>
  }
}
