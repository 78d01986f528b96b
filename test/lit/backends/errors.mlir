// DEFINE: %{opt} = not flowir-opt %s --load-passes=%S/Inputs/mocks.py
// RUN: %{opt} --run-codegen=entries=mian 2>&1 | FileCheck %s --check-prefix=ENTRY
// RUN: %{opt} --run-codegen=options=alpha.levle=1 2>&1 | FileCheck %s --check-prefix=OPTION
// RUN: %{opt} --run-codegen=options=alpha.level=high 2>&1 | FileCheck %s --check-prefix=VALUE
// RUN: %{opt} --run-codegen=options=alpha.fail-on=g 2>&1 | FileCheck %s --check-prefix=FAILURE
// RUN: %{opt} --partition-for-backends=backends=gamma 2>&1 | FileCheck %s --check-prefix=BACKEND
// RUN: %{opt} --partition-for-backends=backends=broken 2>&1 | FileCheck %s --check-prefix=PATTERN

// ENTRY: error: unknown entry function 'mian'; the module has f, g, main
// OPTION: error: unknown option 'levle' of the back end 'alpha'; its options are level, decline,
// VALUE: error: option 'level' must be int, not 'high'
// FAILURE: error: the back end 'alpha' failed on 'g': RuntimeError: out of registers
// BACKEND: error: unknown back end 'gamma'; the known ones are alpha, beta, blas, broken, c, python
// PATTERN: error: the pattern 'oops' of the back end 'broken' failed on 'math.exp': ZeroDivisionError

func.func private @f(%x: tensor<2xf32>) -> tensor<2xf32> attributes {flow.codegen = "alpha"} {
  return %x : tensor<2xf32>
}

func.func private @g(%x: tensor<2xf32>) -> tensor<2xf32> attributes {flow.codegen = "alpha"} {
  return %x : tensor<2xf32>
}

func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @f(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = call @g(%0) : (tensor<2xf32>) -> tensor<2xf32>
  %2 = math.exp %1 : tensor<2xf32>
  return %2 : tensor<2xf32>
}
