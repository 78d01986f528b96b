// RUN: flowir-opt %s --split-input-file --verify-diagnostics --check-stack=limit=64

func.func @fits() {
  %0 = memref.alloca() : memref<8xf32>
  %1 = memref.alloca() : memref<2xvector<4xf32>>
  return
}

// -----

func.func @too_much() {
  %0 = memref.alloca() : memref<8xf32>
  // expected-error @+1 {{allocas take 72 bytes, and the stack limit is 64}}
  %1 = memref.alloca() : memref<5xindex>
  return
}

// -----

func.func @dynamic(%n: index) {
  // expected-error @+1 {{an alloca must have a static size}}
  %0 = memref.alloca(%n) : memref<?xf32>
  return
}

// -----

func.func @loop(%n: index) {
  scf.for %i = %n to %n step %n {
    // expected-error @+1 {{an alloca must be in the entry block of its function}}
    %0 = memref.alloca() : memref<f32>
  }
  return
}
