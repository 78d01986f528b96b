// RUN: flowir-opt %s --host-booleans-to-bytes | FileCheck %s

// CHECK-LABEL: func.func @copy(
// CHECK:         %[[BYTE:.*]] = memref.load {{.*}} : memref<8xi8>
// CHECK:         %[[BIT:.*]] = arith.cmpi ne, %[[BYTE]]
// CHECK:         %[[WIDE:.*]] = arith.extui %[[BIT]] : i1 to i8
// CHECK:         memref.store %[[WIDE]], {{.*}} : memref<8xi8>
// CHECK:         vector.load {{.*}} : memref<8xi8>, vector<8xi8>
// CHECK:         vector.maskedstore {{.*}} : memref<8xi8>, vector<8xi1>, vector<8xi8>
func.func @copy(%from: memref<8xi1>, %to: memref<8xi1>, %i: index) {
  %bit = memref.load %from[%i] : memref<8xi1>
  memref.store %bit, %to[%i] : memref<8xi1>
  %bits = vector.load %from[%i] : memref<8xi1>, vector<8xi1>
  vector.maskedstore %to[%i], %bits, %bits : memref<8xi1>, vector<8xi1>, vector<8xi1>
  return
}
