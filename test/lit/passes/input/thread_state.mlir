// RUN: flowir-opt %s --input-thread-state --split-input-file --verify-diagnostics | FileCheck %s

ml_program.global private mutable @last(dense<0.0> : tensor<4xf32>) : tensor<4xf32>
ml_program.global private mutable @read(dense<1.0> : tensor<4xf32>) : tensor<4xf32>

// CHECK-LABEL: func.func private @keep(
// CHECK-SAME: %[[X:.*]]: tensor<4xf32>, %{{.*}}: tensor<4xf32> {flowir.state = @last})
// CHECK-SAME: -> (tensor<4xf32> {flowir.state = @last})
// CHECK-NEXT: return %[[X]]
func.func private @keep(%x: tensor<4xf32>) {
  ml_program.global_store @last = %x : tensor<4xf32>
  return
}

// CHECK-LABEL: func.func @main(
// CHECK-SAME: %[[LAST:[a-z0-9]*]]: tensor<4xf32> {flowir.state = @last},
// CHECK-SAME: %[[READ:[a-z0-9]*]]: tensor<4xf32> {flowir.state = @read})
// CHECK-SAME: -> (tensor<4xf32> {flowir.state = @last})
// CHECK-NEXT: %[[NEW:.*]] = scf.if
// CHECK-NEXT:   call @keep(%[[READ]], %[[LAST]])
// CHECK:      else
// CHECK-NEXT:   scf.yield %[[LAST]]
// CHECK:      return %[[NEW]]
func.func @main(%flag: i1) {
  scf.if %flag {
    %x = ml_program.global_load @read : tensor<4xf32>
    func.call @keep(%x) : (tensor<4xf32>) -> ()
  }
  return
}

// -----

ml_program.global private mutable @count(0 : index) : index

func.func @main() {
  // expected-error @below {{@count cannot be changed inside 'scf.forall'}}
  scf.forall (%i) in (4) {
    ml_program.global_store @count = %i : index
  }
  return
}
