// RUN: flowir-opt %S/Inputs/gather_scatter.mlir --sched-apply-trace=file=%S/Inputs/hide_read.json | FileCheck %s --check-prefixes=READ,BODY
// RUN: flowir-opt %S/Inputs/gather_scatter.mlir --sched-apply-trace=file=%S/Inputs/hide_write.json | FileCheck %s --check-prefixes=WRITE,BODY
// RUN: not flowir-opt %S/Inputs/gather_scatter.mlir --sched-apply-trace=file=%S/Inputs/hide_bad_type.json 2>&1 | FileCheck %s --check-prefix=TYPE
// RUN: not flowir-opt %S/Inputs/gather_scatter.mlir --sched-apply-trace=file=%S/Inputs/hide_bad_index.json 2>&1 | FileCheck %s --check-prefix=INDEX

// READ:      sched.read %arg1[%arg4] [1] hidden : memref<4xindex>
// READ:      sched.read %arg0[%{{.*}}] [1] : memref<16xf32>
// READ:      sched.read %arg3[%arg4] [1] hidden : memref<4xindex>
// READ:      sched.write %arg2[%{{.*}}] [1] : memref<8xf32>

// WRITE:     sched.read %arg1[%arg4] [1] : memref<4xindex>
// WRITE:     sched.read %arg0[%{{.*}}] [1] : memref<16xf32>
// WRITE:     sched.read %arg3[%arg4] [1] : memref<4xindex>
// WRITE:     sched.write %arg2[%{{.*}}] [1] hidden : memref<8xf32>

// BODY-NEXT: } body {
// BODY-NEXT:   %[[FROM:.*]] = memref.load %arg1[%arg4]
// BODY-NEXT:   %[[VALUE:.*]] = memref.load %arg0[%[[FROM]]]
// BODY-NEXT:   %[[TO:.*]] = memref.load %arg3[%arg4]
// BODY-NEXT:   memref.store %[[VALUE]], %arg2[%[[TO]]]
// BODY-NEXT: }

// TYPE: error: step 2 of the trace: unsafe_hide_buffer_access: buf_type must be 'read' or 'write', not 'opaque'

// INDEX: error: step 2 of the trace: unsafe_hide_buffer_access: index 3 is out of range: block 'B' has 3 read regions (valid indices: 0 to 2)
