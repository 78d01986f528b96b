// RUN: flowir-opt %s --split-input-file --input-check --verify-diagnostics

// expected-error @below {{there is no entry function}}
module {
  func.func private @hidden() {
    return
  }
}

// -----

// expected-error @below {{type tensor<*xf32> is not supported: it is unranked}}
func.func @main(%x: tensor<*xf32>) {
  return
}

// -----

func.func @main() {
  // expected-error @below {{its size overflows}}
  %e = tensor.empty() : tensor<4294967296x4294967296xf32>
  return
}

// -----

// expected-error @below {{type tensor<4xi3> is not supported: elements must be one of i1, i8}}
func.func @main(%x: tensor<4xi3>) {
  return
}

// -----

// expected-error @below {{floats must be f16, bf16, f32 or f64}}
func.func @main(%x: f8E5M2) {
  return
}

// -----

// expected-error @below {{it has an encoding}}
func.func @main(%x: tensor<4xf32, "sparse">) {
  return
}

// -----

func.func @main() -> tensor<4xf32> {
  // expected-error @below {{the constant has no data}}
  %c = arith.constant dense_resource<left_out> : tensor<4xf32>
  return %c : tensor<4xf32>
}

// -----

func.func @main() -> tensor<4xf32> {
  // expected-error @below {{the constant has 4 bytes of data, but tensor<4xf32> has 16}}
  %c = arith.constant dense_resource<short> : tensor<4xf32>
  return %c : tensor<4xf32>
}
{-# dialect_resources: { builtin: { short: "0x040000000000803F" } } #-}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error @below {{op 'shape.shape_of' is not supported}}
  %s = shape.shape_of %x : tensor<4xf32> -> tensor<1xindex>
  return
}

// -----

func.func @main(%x: tensor<4xf32>, %i: index, %pad: f32) {
  // expected-error @below {{op 'vector.transfer_read' is not supported on tensors}}
  %v = vector.transfer_read %x[%i], %pad : tensor<4xf32>, vector<4xf32>
  return
}

// -----

func.func private @elsewhere()
func.func @main() {
  // expected-error @below {{call to @elsewhere, which has no body}}
  call @elsewhere() : () -> ()
  return
}

// -----

func.func @main(%x: tensor<?x?xf32>) -> index {
  %c2 = arith.constant 2 : index
  // expected-error @below {{tensor<?x?xf32> has no dimension 2}}
  %n = tensor.dim %x, %c2 : tensor<?x?xf32>
  return %n : index
}

// -----

func.func @main(%x: tensor<2x2xf32>) -> tensor<4xf32> {
  // expected-error @below {{the reassociation must name each dimension in order}}
  %y = tensor.collapse_shape %x [[4294967296, 1]] : tensor<2x2xf32> into tensor<4xf32>
  return %y : tensor<4xf32>
}
