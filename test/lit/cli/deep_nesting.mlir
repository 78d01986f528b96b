// Upstream's parser would overflow the stack.
// RUN: %python -c "print('module {' * 100000)" > %t
// RUN: not flowir-opt %t 2>&1 | FileCheck %s
// RUN: cat %t | not flowir-opt 2>&1 | FileCheck %s
// CHECK: flowir-opt: error: {{.*}}:1:{{[0-9]+}}: nesting is deeper than the limit

// Standard input still reaches the driver after the check, as text and as bytecode.
// RUN: cat %s | flowir-opt --emit-bytecode | flowir-opt | FileCheck %s --check-prefix=PIPED
// PIPED: func.func private @piped()
func.func private @piped()
