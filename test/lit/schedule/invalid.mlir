// RUN: flowir-opt %s -split-input-file -verify-diagnostics

func.func @unnamed() {
  // expected-error @+1 {{needs a name}}
  sched.block "" accesses {} body {}
  return
}

// -----

func.func @init_without_reduction(%i: index) {
  // expected-error @+1 {{has an init but no reduction axis}}
  sched.block "B" spatial(%i) accesses {} init { sched.yield } body {}
  return
}

// -----

func.func @store_among_accesses(%A: memref<f32>, %x: f32) {
  sched.block "B" accesses {
    // expected-error @+1 {{cannot be among a block's accesses}}
    memref.store %x, %A[] : memref<f32>
  } body {}
  return
}

// -----

func.func @declaration_in_body(%A: memref<f32>) {
  sched.block "B" accesses {} body {
    // expected-error @+1 {{must be among its block's accesses}}
    sched.read %A[] [] : memref<f32>
  }
  return
}

// -----

func.func @wrong_rank(%A: memref<4x4xf32>, %i: index) {
  sched.block "B" accesses {
    // expected-error @+1 {{an offset and a size for each of the buffer's 2 dimensions}}
    sched.write %A[%i] [1] : memref<4x4xf32>
  } body {}
  return
}

// -----

func.func @negative_size(%A: memref<4xf32>, %i: index) {
  sched.block "B" accesses {
    // expected-error @+1 {{has the negative size -2}}
    sched.read %A[%i] [-2] : memref<4xf32>
  } body {}
  return
}
