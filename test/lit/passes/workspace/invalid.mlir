// RUN: flowir-opt %s --split-input-file --verify-diagnostics

func.func @sizes(%workspace: !mem.workspace, %n: index) {
  // expected-error @below {{has 0 sizes for 1 dynamic dimensions}}
  %view = mem.view %workspace[%n] : memref<?xf32>
  return
}

// -----

func.func @layout(%workspace: !mem.workspace, %n: index) {
  // expected-error @below {{needs the identity layout and the default memory space}}
  %view = mem.view %workspace[%n] : memref<4xf32, strided<[2]>>
  return
}

// -----

func.func @space(%bytes: memref<4xi8, 1>) {
  // expected-error @below {{needs the identity layout and the default memory space}}
  %workspace = mem.wrap %bytes : memref<4xi8, 1>
  return
}

// -----

func.func @undeclared() {
  // expected-error @below {{must be in a function with the attribute 'mem.need'}}
  %scratch = mem.scratch
  return
}

// -----

// expected-error @below {{'mem.need' must be a dictionary on a function}}
func.func private @number() attributes {mem.need = 64}

// -----

// expected-error @below {{'mem.need' needs bytes}}
func.func private @negative() attributes {mem.need = {bytes = -1}}

// -----

// expected-error @below {{'mem.need' has the unknown field "align"}}
func.func private @typo() attributes {mem.need = {bytes = 1, align = 8}}

// -----

// expected-error @below {{'mem.need' needs an alignment that is a power of two}}
func.func private @alignment() attributes {mem.need = {bytes = 1, alignment = 48}}

// -----

// expected-error @below {{'mem.need' has 2 symbols, but there are 1 dynamic dimensions}}
func.func private @symbols(memref<?x4xf32>) attributes {
  mem.need = {bytes = affine_map<()[m, n] -> (m * n)>}
}

// -----

// expected-error @below {{'mem.workspace' needs bytes}}
func.func private @inputs(!mem.workspace) attributes {mem.workspace = {bytes = @size, alignment = 64}}

// -----

// expected-error @below {{which is no dimension or value of an argument}}
func.func private @input(memref<?xf32>, !mem.workspace) attributes {
  mem.workspace = {bytes = @size, inputs = [array<i64: 0, 1>], alignment = 64}
}
