// RUN: flowir-opt --load-passes=%S/Inputs/passes.py %s --split-input-file --verify-diagnostics \
// RUN:   --pass-pipeline='builtin.module(func.func(misbehave))'

func.func @refuses() {
  // expected-error @+1 {{I do not like this op}}
  return
}

// -----

// expected-error @+1 {{pass 'misbehave' raised KeyError: 'oops' (at }}
func.func @raises() {
  return
}

// -----

func.func @erases_used() -> i32 {
  // expected-error @+1 {{cannot erase 'arith.constant': 'func.return' still uses it}}
  %0 = arith.constant 1 : i32
  return %0 : i32
}

// -----

// expected-error @+1 {{cannot erase 'func.func', which the pass is running on}}
func.func @erases_itself() {
  return
}

// -----

// A Python pass may start a pass manager of its own. Two functions would tempt MLIR to use threads.
// expected-remark @+1 {{llvm.mlir.constant}}
func.func @runs_upstream() -> i32 {
  %0 = arith.constant 1 : i32
  return %0 : i32
}

func.func @left_alone() {
  return
}
