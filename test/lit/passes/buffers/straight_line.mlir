// RUN: flowir-opt %s --place-buffers=results=out-params | FileCheck %s

!t = tensor<4x4xf32>
flow.executable @mix(%x: !t) -> !t {
  flow.return %x : !t
}
flow.executable @map(%x: !t) -> (!t {flow.reusable = array<i64: 0>}) {
  flow.return %x : !t
}
func.func private @library(memref<4x4xf32>, memref<4x4xf32>) attributes {flow.external = "blas"}

// Each buffer is allocated just before its producer and freed just after its last reader. The
// result is written straight into the out-parameter, through a reshape and a reused operand.
// CHECK-LABEL: func @chain(
// CHECK-NEXT:   %[[A:.*]] = memref.alloc() : memref<4x4xf32>
// CHECK-NEXT:   flow.launch @mix ins(%arg0 : {{.*}}) outs(%[[A]] :
// CHECK-NEXT:   flow.launch @map ins(%[[A]] : {{.*}}) outs(%[[A]] :
// CHECK-NEXT:   %[[B:.*]] = memref.alloc()
// CHECK-NEXT:   call @library(%[[A]], %[[B]])
// CHECK-NEXT:   memref.dealloc %[[A]] :
// CHECK-NEXT:   %[[OUT:.*]] = memref.reinterpret_cast %arg1
// CHECK-NEXT:   flow.launch @mix ins(%[[B]] : {{.*}}) outs(%[[OUT]] :
// CHECK-NEXT:   memref.dealloc %[[B]] :
// CHECK-NEXT:   flow.launch @map ins(%[[OUT]] : {{.*}}) outs(%[[OUT]] :
// CHECK-NEXT:   return
func.func @chain(%x: !t) -> tensor<16xf32> {
  %a = flow.dispatch @mix(%x) : (!t) -> !t
  %b = flow.dispatch @map(%a) : (!t) -> !t
  %c = flow.external_call @library(%b) : (!t) -> !t
  %d = flow.dispatch @mix(%c) : (!t) -> !t
  %e = flow.dispatch @map(%d) : (!t) -> !t
  %flat = tensor.collapse_shape %e [[0, 1]] : !t into tensor<16xf32>
  return %flat : tensor<16xf32>
}

// A view keeps its source alive, and keeps it from being reused.
// CHECK-LABEL: func @view(
// CHECK:        %[[A:.*]] = memref.alloc
// CHECK:        %[[ROW:.*]] = memref.subview %[[A]][2, 0]
// CHECK-NEXT:   flow.launch @map ins(%[[A]] : {{.*}}) outs(%arg2 :
// CHECK-NEXT:   %[[E:.*]] = memref.load %[[ROW]]
// CHECK-NEXT:   memref.dealloc %[[A]] :
// CHECK-NEXT:   return %[[E]]
func.func @view(%x: !t, %i: index) -> (!t, f32) {
  %a = flow.dispatch @mix(%x) : (!t) -> !t
  %row = tensor.extract_slice %a[2, 0] [1, 4] [1, 1] : !t to tensor<4xf32>
  %b = flow.dispatch @map(%a) : (!t) -> !t
  %element = tensor.extract %row[%i] : tensor<4xf32>
  return %b, %element : !t, f32
}

// A tied argument is copied first; an empty tensor is not.
// CHECK-LABEL: func @tied(
// CHECK-NEXT:   memref.copy %arg0, %arg1
// CHECK-NEXT:   flow.launch @mix ins(%arg1 : {{.*}}) outs(%arg1 :
// CHECK-NEXT:   flow.launch @mix ins(%arg2 : {{.*}}) outs(%arg2 :
// CHECK-NEXT:   return
func.func @tied(%x: !t) -> (!t, !t) {
  %a = flow.dispatch @mix(%x) : (!t) -> !t tied [0]
  %empty = tensor.empty() : !t
  %b = flow.dispatch @mix(%empty) : (!t) -> !t tied [0]
  return %a, %b : !t, !t
}

// Code on memrefs reads a tensor, and builds one, with no copy.
// CHECK-LABEL: func @borders(
// CHECK-NEXT:   %[[IN:.*]] = memref.cast %arg0
// CHECK-NEXT:   %[[OUT:.*]] = memref.cast %arg1
// CHECK-NEXT:   linalg.exp ins(%[[IN]] : {{.*}}) outs(%[[OUT]] :
// CHECK-NEXT:   return
func.func @borders(%x: !t) -> !t {
  %in = bufferization.to_buffer %x read_only : !t to memref<4x4xf32>
  %out = memref.alloc() : memref<4x4xf32>
  linalg.exp ins(%in : memref<4x4xf32>) outs(%out : memref<4x4xf32>)
  %result = bufferization.to_tensor %out restrict writable : memref<4x4xf32> to !t
  return %result : !t
}
