// RUN: flowir-opt %s --place-buffers="results=escape explain-copies" --verify-diagnostics

!t = tensor<4xf32>
func.func @main(%x: !t, %value: f32, %i: index) -> (!t, !t, !t, !t) {
  // expected-remark @below {{copy: it is written, but it is an argument}}
  %a = tensor.insert %value into %x[%i] : !t
  %in_place = tensor.insert %value into %a[%i] : !t
  // expected-remark @below {{copy: it is written, but its old value is still to be read}}
  %b = tensor.insert %value into %in_place[%i] : !t
  %k = arith.constant dense<1.0> : !t
  // expected-remark @below {{copy: it is written, but it is a constant}}
  %c = tensor.insert %value into %k[%i] : !t
  // expected-remark @below {{copy: the caller must own it alone, but it is an argument}}
  return %in_place, %b, %c, %x : !t, !t, !t, !t
}
