// RUN: flowir-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<4xf32>, %n: index) {
  // expected-error @+1 {{has 1 dims, but its results have 0 dynamic ones}}
  %r = flow.dispatch_region(%x = %a : tensor<4xf32>) -> tensor<4xf32> dims(%n) {
    flow.return %x : tensor<4xf32>
  }
  return
}

// -----

func.func @f(%a: tensor<4xf32>, %n: index) {
  // expected-error @+1 {{has 2 tied operands for 1 results}}
  %r = flow.dispatch_region(%x = %a : tensor<4xf32>) -> tensor<4xf32> tied [0, -1] {
    flow.return %x : tensor<4xf32>
  }
  return
}

// -----

func.func @f(%a: tensor<4xf32>, %n: index) {
  // expected-error @+1 {{ties result 0 to argument 1, which does not exist}}
  %r = flow.dispatch_region(%x = %a : tensor<4xf32>) -> tensor<4xf32> tied [1] {
    flow.return %x : tensor<4xf32>
  }
  return
}

// -----

func.func @f(%a: tensor<4xf32>, %n: index) {
  // expected-error @+1 {{ties result 1 to argument 0, which is already tied}}
  %r:2 = flow.dispatch_region(%x = %a : tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) tied [0, 0] {
    flow.return %x, %x : tensor<4xf32>, tensor<4xf32>
  }
  return
}

// -----

func.func @f(%a: tensor<4xf32>, %n: index) {
  // expected-error @+1 {{'tensor<5xf32>' cannot be computed in 'tensor<4xf32>'}}
  %r = flow.dispatch_region(%x = %a : tensor<4xf32>) -> tensor<5xf32> tied [0] {
    flow.return %x : tensor<4xf32>
  }
  return
}

// -----

func.func @f(%a: tensor<4xf32>, %n: index) {
  // expected-error @+1 {{must end in 'flow.return'}}
  %r = flow.dispatch_region(%x = %a : tensor<4xf32>) -> tensor<4xf32> {
    llvm.unreachable
  }
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-note @+1 {{required by region isolation constraints}}
  %r = flow.dispatch_region() -> tensor<4xf32> {
    // expected-error @+1 {{using value defined outside the region}}
    flow.return %a : tensor<4xf32>
  }
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{block argument 0 has type 'i64', which does not match 'index'}}
  "flow.dispatch_region"(%n) <{operandSegmentSizes = array<i32: 1, 0>, tied_operands = array<i64>}> ({
  ^bb0(%x: i64):
    flow.return
  }) : (index) -> ()
  return
}

// -----

flow.executable @k(%x: tensor<4xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{value 0 has type 'tensor<4xf32>', which does not match 'tensor<?xf32>'}}
  flow.return %x : tensor<4xf32>
}

// -----

func.func @f() {
  // expected-error @+1 {{expects parent op to be one of}}
  flow.return
}

// -----

func.func @f(%a: tensor<4xf32>, %m: memref<4xf32>, %w: memref<5xf32>, %n: index) {
  // expected-error @+1 {{calls @f, which is no flow.executable}}
  flow.dispatch @f() : () -> ()
  return
}

// -----

flow.executable @k(%x: tensor<4xf32>) -> tensor<4xf32> {
  flow.return %x : tensor<4xf32>
}
func.func @f(%a: tensor<4xf32>, %m: memref<4xf32>, %w: memref<5xf32>, %n: index) {
  // expected-error @+1 {{has 0 arguments, but needs 1}}
  %r = flow.dispatch @k() : () -> tensor<4xf32>
  return
}

// -----

flow.executable @k(%x: tensor<4xf32>) -> tensor<4xf32> {
  flow.return %x : tensor<4xf32>
}
func.func @f(%a: tensor<4xf32>, %m: memref<4xf32>, %w: memref<5xf32>, %n: index) {
  // expected-error @+1 {{result 0 has type 'tensor<?xf32>'}}
  %r = flow.dispatch @k(%a) : (tensor<4xf32>) -> tensor<?xf32> dims(%n)
  return
}

// -----

flow.executable @k(%x: tensor<4xf32>) -> tensor<4xf32> {
  flow.return %x : tensor<4xf32>
}
func.func @f(%a: tensor<4xf32>, %m: memref<4xf32>, %w: memref<5xf32>, %n: index) {
  // expected-error @+1 {{has 0 dims, but its results have 1 dynamic ones}}
  %r = flow.dispatch @k(%a) : (tensor<4xf32>) -> tensor<?xf32>
  return
}

// -----

flow.executable @k(%x: tensor<4xf32>) -> tensor<4xf32> {
  flow.return %x : tensor<4xf32>
}
func.func @f(%a: tensor<4xf32>, %m: memref<4xf32>, %w: memref<5xf32>, %n: index) {
  // expected-error @+1 {{output 0 has type 'memref<5xf32>'}}
  flow.launch @k ins(%m : memref<4xf32>) outs(%w : memref<5xf32>)
  return
}

// -----

flow.executable @k(%x: tensor<4xf32>) -> tensor<4xf32> {
  flow.return %x : tensor<4xf32>
}
func.func @f(%a: tensor<4xf32>, %m: memref<4xf32>, %w: memref<5xf32>, %n: index) {
  // expected-error @+1 {{argument 0 has type 'index'}}
  flow.launch @k ins(%n : index) outs(%m : memref<4xf32>)
  return
}

// -----

flow.executable @k(%x: tensor<4xf32>) -> tensor<4xf32> {
  flow.return %x : tensor<4xf32>
}
func.func @f(%a: tensor<4xf32>, %m: memref<4xf32>, %w: memref<5xf32>, %n: index) {
  // expected-error @+1 {{calls @k, which is no function without results}}
  %r = flow.external_call @k(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func private @e(memref<4xf32>)
func.func @f(%a: tensor<4xf32>, %m: memref<4xf32>, %w: memref<5xf32>, %n: index) {
  // expected-error @+1 {{has 2 buffers, but needs 1}}
  %r = flow.external_call @e(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return
}
