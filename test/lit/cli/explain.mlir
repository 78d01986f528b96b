// RUN: flowir-opt --load-passes=%examples/fuse_multiply_add.py --fuse-multiply-add --explain %s --verify-diagnostics

func.func @main(%x: f32, %y: f32) -> f32 {
  // expected-remark @below {{[patterns] 'fuse' does not match 'arith.addf': neither operand is a product}}
  %sum = arith.addf %x, %y : f32
  return %sum : f32
}
