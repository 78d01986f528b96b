// RUN: flowir-opt %s --place-buffers=results=out-params --split-input-file --verify-diagnostics

// expected-error @below {{result 1 of @sized_by_data (tensor<?xf32>) cannot be an out-parameter: its dimension 0 depends on data, through 'tensor.extract'}}
func.func @sized_by_data(%size: tensor<index>) -> (index, tensor<?xf32>) {
  %n = tensor.extract %size[] : tensor<index>
  %r = tensor.empty(%n) : tensor<?xf32>
  return %n, %r : index, tensor<?xf32>
}

// -----

// expected-error @below {{is decided by @external, which has no body here; use results=escape, refcount or auto}}
func.func private @external() -> tensor<?xf32>

// -----

func.func @freed() -> memref<?xf32> {
  %buffer = memref.alloc() : memref<4xf32>
  %view = memref.cast %buffer : memref<4xf32> to memref<?xf32>
  // expected-error @below {{this frees result 0 of @freed, which the caller must own}}
  memref.dealloc %buffer : memref<4xf32>
  return %view : memref<?xf32>
}

// -----

func.func @stack() -> memref<4xf32> {
  %buffer = memref.alloca() : memref<4xf32>
  // expected-error @below {{result 0 of @stack is on its stack}}
  return %buffer : memref<4xf32>
}

// -----

func.func @maybe_returned(%flag: i1, %x: tensor<4xf32>, %other: memref<4xf32>) -> memref<4xf32> {
  // expected-error @below {{cannot decide who owns this buffer}}
  %buffer = bufferization.to_buffer %x : tensor<4xf32> to memref<4xf32>
  %either = arith.select %flag, %buffer, %other : memref<4xf32>
  return %either : memref<4xf32>
}

// -----

// expected-error @below {{a tensor needs a rank, and no encoding, to be given a buffer: tensor<*xf32>}}
func.func private @unranked(tensor<*xf32>)

// -----

func.func private @callee(tensor<4xf32>)
func.func @address() {
  // expected-error @below {{a function on tensors can only be called directly}}
  %f = func.constant @callee : (tensor<4xf32>) -> ()
  return
}

// -----

func.func @not_outlined(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{cannot place buffers for 'flow.dispatch_region' on tensors}}
  %r = flow.dispatch_region(%y = %x : tensor<4xf32>) -> (tensor<4xf32>) {
    flow.return %y : tensor<4xf32>
  }
  return %r : tensor<4xf32>
}
