#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d1 floordiv 8, d2, d1 mod 8)>
#map3 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map4 = affine_map<(d0) -> (d0)>
#map5 = affine_map<(d0, d1) -> (d0)>
module attributes {flowir.cpu = "x86-64", flowir.cpu_features = "+sse,+sse2", flowir.threads = 2 : i64, flowir.triple = "x86_64-unknown-linux-gnu"} {
  flow.executable @double_dispatch_0(%arg0: tensor<?x24xf32>, %arg1: index) -> (tensor<?x24xf32> {flow.reusable = array<i64: 0>}) {
    %0 = tensor.empty(%arg1) : tensor<?x24xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<?x24xf32>) outs(%0 : tensor<?x24xf32>) {
    ^bb0(%in: f32, %out: f32):
      %2 = arith.addf %in, %in : f32
      linalg.yield %2 : f32
    } -> tensor<?x24xf32>
    flow.return %1 : tensor<?x24xf32>
  }
  func.func private @double(%arg0: tensor<?x24xf32>) -> tensor<?x24xf32> {
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x24xf32>
    %0 = flow.dispatch @double_dispatch_0(%arg0, %dim) : (tensor<?x24xf32>, index) -> tensor<?x24xf32> dims(%dim)
    return %0 : tensor<?x24xf32>
  }
  flow.executable @main_dispatch_0(%arg0: index, %arg1: tensor<?x8xf32>, %arg2: tensor<3x8x8xf32>) -> tensor<?x24xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty(%arg0) : tensor<?x24xf32>
    %1 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel"]} outs(%0 : tensor<?x24xf32>) {
    ^bb0(%out: f32):
      linalg.yield %cst : f32
    } -> tensor<?x24xf32>
    %2 = linalg.generic {indexing_maps = [#map1, #map2, #map3], iterator_types = ["parallel", "parallel", "reduction"]} ins(%arg1, %arg2 : tensor<?x8xf32>, tensor<3x8x8xf32>) outs(%1 : tensor<?x24xf32>) {
    ^bb0(%in: f32, %in_0: f32, %out: f32):
      %3 = arith.mulf %in, %in_0 : f32
      %4 = arith.addf %out, %3 : f32
      linalg.yield %4 : f32
    } -> tensor<?x24xf32>
    flow.return %2 : tensor<?x24xf32>
  }
  flow.executable @main_dispatch_1(%arg0: index, %arg1: tensor<?x24xf32>) -> (tensor<?x24xf32> {flow.reusable = array<i64: 1>}) {
    %cst = arith.constant 0xFF800000 : f32
    %cst_0 = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty(%arg0) : tensor<?xf32>
    %1 = tensor.empty(%arg0) : tensor<?x24xf32>
    %2 = linalg.generic {indexing_maps = [#map4], iterator_types = ["parallel"]} outs(%0 : tensor<?xf32>) {
    ^bb0(%out: f32):
      linalg.yield %cst : f32
    } -> tensor<?xf32>
    %3 = linalg.generic {indexing_maps = [#map, #map5], iterator_types = ["parallel", "reduction"]} ins(%arg1 : tensor<?x24xf32>) outs(%2 : tensor<?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %8 = arith.maximumf %in, %out : f32
      linalg.yield %8 : f32
    } -> tensor<?xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map5, #map], iterator_types = ["parallel", "parallel"]} ins(%arg1, %3 : tensor<?x24xf32>, tensor<?xf32>) outs(%1 : tensor<?x24xf32>) {
    ^bb0(%in: f32, %in_1: f32, %out: f32):
      %8 = arith.subf %in, %in_1 : f32
      %9 = math.exp %8 : f32
      linalg.yield %9 : f32
    } -> tensor<?x24xf32>
    %5 = linalg.generic {indexing_maps = [#map4], iterator_types = ["parallel"]} outs(%0 : tensor<?xf32>) {
    ^bb0(%out: f32):
      linalg.yield %cst_0 : f32
    } -> tensor<?xf32>
    %6 = linalg.generic {indexing_maps = [#map, #map5], iterator_types = ["parallel", "reduction"]} ins(%4 : tensor<?x24xf32>) outs(%5 : tensor<?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %8 = arith.addf %in, %out : f32
      linalg.yield %8 : f32
    } -> tensor<?xf32>
    %7 = linalg.generic {indexing_maps = [#map, #map5, #map], iterator_types = ["parallel", "parallel"]} ins(%4, %6 : tensor<?x24xf32>, tensor<?xf32>) outs(%1 : tensor<?x24xf32>) {
    ^bb0(%in: f32, %in_1: f32, %out: f32):
      %8 = arith.divf %in, %in_1 : f32
      linalg.yield %8 : f32
    } -> tensor<?x24xf32>
    flow.return %7 : tensor<?x24xf32>
  }
  func.func @main(%arg0: tensor<?x8xf32>, %arg1: index) -> tensor<?x24xf32> {
    %c1 = arith.constant 1 : index
    %cst = arith.constant 0x42F0000000000000 : f64
    %cst_0 = arith.constant 2.400000e+01 : f64
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x8xf32>
    %0 = arith.index_cast %dim : index to i64
    %1 = arith.sitofp %0 : i64 to f64
    %2 = arith.mulf %1, %cst_0 : f64
    %3 = arith.cmpf ole, %2, %cst : f64
    cf.assert %3, "a tensor would have more than 2^48 elements"
    %cst_1 = arith.constant dense<"0x000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE00000000000080BE000000000000803E000000BE0000003E000080BE000000000000803E000080BE0000003E000000BE0000803E00000000000080BE0000003E000000BE000080BE0000803E0000003E00000000000000BE000080BE0000803E0000003E000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE00000000000080BE000000000000803E000000BE0000003E000080BE000000000000803E000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE0000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE0000803E00000000000080BE0000003E000000BE0000803E00000000000080BE00000000000000BE000080BE0000803E0000003E00000000000000BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE0000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E000000000000803E000000BE0000003E000080BE000000000000803E000000BE0000003E000000BE0000803E00000000000080BE0000003E000000BE0000803E0000803E0000003E00000000000000BE000080BE0000803E0000003E00000000000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E000000000000803E000000BE0000003E000080BE000000000000803E000000BE"> : tensor<3x8x8xf32>
    %4 = flow.dispatch @main_dispatch_0(%dim, %arg0, %cst_1) : (index, tensor<?x8xf32>, tensor<3x8x8xf32>) -> tensor<?x24xf32> dims(%dim)
    %5 = scf.for %arg2 = %c0 to %arg1 step %c1 iter_args(%arg3 = %4) -> (tensor<?x24xf32>) {
      %8 = func.call @double(%arg3) : (tensor<?x24xf32>) -> tensor<?x24xf32>
      scf.yield %8 : tensor<?x24xf32>
    }
    %c0_2 = arith.constant 0 : index
    %dim_3 = tensor.dim %5, %c0_2 : tensor<?x24xf32>
    %6 = flow.dispatch @main_dispatch_1(%dim_3, %5) : (index, tensor<?x24xf32>) -> tensor<?x24xf32> dims(%dim_3)
    %7 = arith.cmpi eq, %dim_3, %dim : index
    cf.assert %7, "shapes do not agree: dimension 0 of operand 1 must equal dimension 0 of operand 0"
    return %6 : tensor<?x24xf32>
  }
}
