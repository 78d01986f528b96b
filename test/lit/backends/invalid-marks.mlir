// RUN: flowir-opt %s --split-input-file --run-codegen --verify-diagnostics

// expected-error @below {{unknown back end 'gamma'; the known ones are blas, c, python}}
func.func private @f() attributes {flow.codegen = "gamma"}
func.func @main() {
  call @f() : () -> ()
  return
}

// -----

// expected-error @below {{'flow.codegen' must be a string that is not empty}}
func.func @main() attributes {flow.codegen} {
  return
}

// -----

// expected-error @below {{there is no entry function: every public function belongs to a back end}}
func.func @main() attributes {flow.codegen = "c"} {
  return
}

// -----

// expected-error @below {{the symbol 'main' is already in use}}
func.func private @f() attributes {flow.codegen = "c", flow.symbol = "main"}
func.func @main() {
  call @f() : () -> ()
  return
}

// -----

// expected-error @below {{'f' has no body, and the back end 'python' declined it: the option 'kernels' has no callable for 'f'}}
func.func private @f() attributes {flow.codegen = "python"}
func.func @main() {
  call @f() : () -> ()
  return
}
