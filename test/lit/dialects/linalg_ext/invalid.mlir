// RUN: flowir-opt %s --split-input-file --verify-diagnostics

func.func @f(%q: tensor<4xf32>, %k: tensor<4xf32>, %v: tensor<4xf32>, %s: f32) {
  // expected-error @below {{expects a query of rank 2 or more}}
  %r = linalg_ext.attention ins(%q, %k, %v : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) scale(%s : f32) outs(%q : tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%q: tensor<4x8xf32>, %k: tensor<6x8xf32>, %v: tensor<5x8xf32>, %s: f32) {
  // expected-error @below {{expects value to match 'tensor<6x?xf32>', got 'tensor<5x8xf32>'}}
  %r = linalg_ext.attention ins(%q, %k, %v : tensor<4x8xf32>, tensor<6x8xf32>, tensor<5x8xf32>) scale(%s : f32) outs(%q : tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%q: tensor<4x8xf32>, %k: tensor<6x8xf32>, %v: tensor<6x8xf32>, %s: f16) {
  // expected-error @below {{expects query to match 'tensor<?x?xf16>'}}
  %r = linalg_ext.attention ins(%q, %k, %v : tensor<4x8xf32>, tensor<6x8xf32>, tensor<6x8xf32>) scale(%s : f16) outs(%q : tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%q: tensor<4x8xf16>, %k: tensor<6x8xbf16>, %o: tensor<4x8xf32>, %s: f32) {
  // expected-error @below {{expects key to match 'tensor<?x8xf16>'}}
  %r = linalg_ext.attention ins(%q, %k, %k : tensor<4x8xf16>, tensor<6x8xbf16>, tensor<6x8xbf16>) scale(%s : f32) outs(%o : tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%x: tensor<9xf32>, %v: tensor<f32>, %i: tensor<i32>, %c: i1) {
  // expected-error @below {{dimension 1 is out of range for rank 1}}
  %r = linalg_ext.arg_compare dimension(1) ins(%x : tensor<9xf32>) outs(%v, %i : tensor<f32>, tensor<i32>) {
  ^bb0(%a: f32, %b: f32):
    linalg_ext.yield %a, %c : f32, i1
  } -> tensor<i32>
  return
}

// -----

func.func @f(%x: tensor<4x9xf32>, %v: tensor<4xf32>, %i: tensor<9xi32>, %c: i1) {
  // expected-error @below {{expects index_init to match 'tensor<4xi32>'}}
  %r = linalg_ext.arg_compare dimension(1) ins(%x : tensor<4x9xf32>) outs(%v, %i : tensor<4xf32>, tensor<9xi32>) {
  ^bb0(%a: f32, %b: f32):
    linalg_ext.yield %a, %c : f32, i1
  } -> tensor<9xi32>
  return
}

// -----

func.func @f(%x: tensor<9xf32>, %v: tensor<f32>, %i: tensor<i32>) {
  // expected-error @below {{expects its region to yield 'f32', 'i1'}}
  %r = linalg_ext.arg_compare dimension(0) ins(%x : tensor<9xf32>) outs(%v, %i : tensor<f32>, tensor<i32>) {
  ^bb0(%a: f32, %b: f32):
    linalg_ext.yield %a : f32
  } -> tensor<i32>
  return
}

// -----

func.func @f(%x: tensor<2xf32>, %v: tensor<3xf32>, %i: tensor<3xi32>, %c: i1) {
  // expected-error @below {{cannot take 3 of 2 elements}}
  %r:2 = linalg_ext.topk dimension(0) ins(%x : tensor<2xf32>) outs(%v, %i : tensor<3xf32>, tensor<3xi32>) {
  ^bb0(%a: f32, %b: f32):
    linalg_ext.yield %c : i1
  } -> tensor<3xf32>, tensor<3xi32>
  return
}

// -----

func.func @f(%x: tensor<9xf32>, %v: tensor<3xf32>, %i: tensor<3xi32>, %c: i1) {
  // expected-error @below {{expects its region to take 'f32', 'f32'}}
  %r:2 = linalg_ext.topk dimension(0) ins(%x : tensor<9xf32>) outs(%v, %i : tensor<3xf32>, tensor<3xi32>) {
  ^bb0(%a: f32):
    linalg_ext.yield %c : i1
  } -> tensor<3xf32>, tensor<3xi32>
  return
}

// -----

func.func @f(%x: tensor<4x9xf32>, %s: tensor<9xf32>) {
  // expected-error @below {{expects accumulator to match 'tensor<4xf32>'}}
  %r:2 = linalg_ext.scan dimension(1) ins(%x : tensor<4x9xf32>) outs(%x, %s : tensor<4x9xf32>, tensor<9xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg_ext.yield %a : f32
  } -> tensor<4x9xf32>, tensor<9xf32>
  return
}

// -----

func.func @f(%u: tensor<3xf32>, %i: tensor<3x2xi32>, %o: tensor<5x5xf32>) {
  // expected-error @below {{maps dimension 0 twice}}
  %r = linalg_ext.scatter dimension_map [0, 0] ins(%u, %i : tensor<3xf32>, tensor<3x2xi32>) outs(%o : tensor<5x5xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg_ext.yield %a : f32
  } -> tensor<5x5xf32>
  return
}

// -----

func.func @f(%u: tensor<3xf32>, %i: tensor<3x2xi32>, %o: tensor<5x5xf32>) {
  // expected-error @below {{expects indices to match 'tensor<3x1xi32>'}}
  %r = linalg_ext.scatter dimension_map [0] ins(%u, %i : tensor<3xf32>, tensor<3x2xi32>) outs(%o : tensor<5x5xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg_ext.yield %a : f32
  } -> tensor<5x5xf32>
  return
}

// -----

func.func @f(%u: tensor<3x6xf32>, %i: tensor<3x1xi32>, %o: tensor<5x5xf32>) {
  // expected-error @below {{has a slice that is larger than original}}
  %r = linalg_ext.scatter dimension_map [0] ins(%u, %i : tensor<3x6xf32>, tensor<3x1xi32>) outs(%o : tensor<5x5xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg_ext.yield %a : f32
  } -> tensor<5x5xf32>
  return
}

// -----

func.func @f(%x: tensor<1x9x8x3xf32>, %t: tensor<1x2x2x6x6x3xf32>) {
  // expected-error @below {{has too few tiles to cover the image}}
  %r = linalg_ext.winograd_transform inverse ins(%t : tensor<1x2x2x6x6x3xf32>) outs(%x : tensor<1x9x8x3xf32>) -> tensor<1x9x8x3xf32>
  return
}

// -----

func.func @f(%x: tensor<1x8x8x3xf32>, %t: tensor<1x2x2x4x4x3xf32>) {
  // expected-error @below {{expects the tiles to match 'tensor<1x?x?x6x6x3xf32>'}}
  %r = linalg_ext.winograd_transform ins(%x : tensor<1x8x8x3xf32>) outs(%t : tensor<1x2x2x4x4x3xf32>) -> tensor<1x2x2x4x4x3xf32>
  return
}

// -----

func.func @f(%x: tensor<1x8x8x3xf32>, %t: tensor<1x2x2x6x6x3xf32>, %image: tensor<1x10x10x5xf32>, %filter: tensor<3x3x4x3xf32>) {
  // expected-error @below {{expects the filter to match 'tensor<3x3x5x3xf32>'}}
  %r = linalg_ext.winograd_transform inverse ins(%t : tensor<1x2x2x6x6x3xf32>) direct(%image, %filter : tensor<1x10x10x5xf32>, tensor<3x3x4x3xf32>) outs(%x : tensor<1x8x8x3xf32>) -> tensor<1x8x8x3xf32>
  return
}
