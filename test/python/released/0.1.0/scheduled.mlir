module {
  func.func @main(%arg0: tensor<64x64xf32>, %arg1: tensor<64x64xf32>) -> tensor<64x64xf32> attributes {sched.disjoint_arguments} {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = bufferization.to_buffer %arg1 read_only : tensor<64x64xf32> to memref<64x64xf32>
    %1 = bufferization.to_buffer %arg0 read_only : tensor<64x64xf32> to memref<64x64xf32>
    %alloc = memref.alloc() {alignment = 64 : i64} : memref<64x64xf32>
    %c0 = arith.constant 0 : index
    %c64 = arith.constant 64 : index
    %c1 = arith.constant 1 : index
    %c11 = arith.constant 11 : index
    %c6 = arith.constant 6 : index
    %c4 = arith.constant 4 : index
    %c16 = arith.constant 16 : index
    scf.for %arg2 = %c0 to %c4 step %c1 {
      %alloc_0 = memref.alloc() {alignment = 64 : i64, sched.cache} : memref<64x16xf32>
      scf.for %arg3 = %c0 to %c64 step %c1 {
        scf.for %arg4 = %c0 to %c16 step %c1 {
          %4 = arith.muli %arg2, %c16 : index
          %5 = arith.addi %4, %arg4 : index
          sched.block "B_cache" spatial(%arg3, %arg4) reduction(%arg2) accesses {
            sched.read %0[%arg3, %5] [1, 1] : memref<64x64xf32>
            sched.write %alloc_0[%arg3, %arg4] [1, 1] : memref<64x16xf32>
          } body {
            %6 = memref.load %0[%arg3, %5] : memref<64x64xf32>
            memref.store %6, %alloc_0[%arg3, %arg4] : memref<64x16xf32>
          }
        }
      }
      %3 = arith.muli %arg2, %c16 : index
      scf.for %arg3 = %c0 to %c11 step %c1 {
        %4 = arith.muli %arg3, %c6 : index
        scf.for %arg4 = %c0 to %c6 step %c1 {
          %5 = arith.addi %4, %arg4 : index
          %6 = arith.cmpi slt, %5, %c64 : index
          scf.if %6 {
            scf.for %arg5 = %c0 to %c16 step %c1 {
              %7 = arith.addi %3, %arg5 : index
              sched.block "C_init" spatial(%arg2, %arg3, %arg4, %arg5) accesses {
                sched.write %alloc[%5, %7] [1, 1] : memref<64x64xf32>
              } body {
                memref.store %cst, %alloc[%5, %7] : memref<64x64xf32>
              }
            }
          }
        }
        sched.block "C_tile" spatial(%arg2, %arg3) accesses {
          sched.read %1[%4, %c0] [6, 64] : memref<64x64xf32>
          sched.read %alloc_0[%c0, %c0] [64, 16] : memref<64x16xf32>
          sched.read %alloc[%4, %3] [6, 16] : memref<64x64xf32>
          sched.write %alloc[%4, %3] [6, 16] : memref<64x64xf32>
        } body {
          %c-6 = arith.constant -6 : index
          %5 = arith.muli %arg3, %c-6 : index
          %c58 = arith.constant 58 : index
          %6 = arith.addi %5, %c58 : index
          %7 = arith.cmpi sge, %6, %c0 : index
          scf.if %7 {
            %subview = memref.subview %1[%4, %c0] [6, 64] [1, 1] : memref<64x64xf32> to memref<6x64xf32, strided<[64, 1], offset: ?>>
            %cast = memref.cast %subview : memref<6x64xf32, strided<[64, 1], offset: ?>> to memref<6x64xf32, strided<[?, 1], offset: ?>>
            %subview_1 = memref.subview %alloc_0[%c0, %c0] [64, 16] [1, 1] : memref<64x16xf32> to memref<64x16xf32, strided<[16, 1], offset: ?>>
            %cast_2 = memref.cast %subview_1 : memref<64x16xf32, strided<[16, 1], offset: ?>> to memref<64x16xf32, strided<[?, 1], offset: ?>>
            %subview_3 = memref.subview %alloc[%4, %3] [6, 16] [1, 1] : memref<64x64xf32> to memref<6x16xf32, strided<[64, 1], offset: ?>>
            %cast_4 = memref.cast %subview_3 : memref<6x16xf32, strided<[64, 1], offset: ?>> to memref<6x16xf32, strided<[?, 1], offset: ?>>
            func.call @fma_f32_6x16x64(%cast, %cast_2, %cast_4) : (memref<6x64xf32, strided<[?, 1], offset: ?>>, memref<64x16xf32, strided<[?, 1], offset: ?>>, memref<6x16xf32, strided<[?, 1], offset: ?>>) -> ()
          } else {
            scf.for %arg4 = %c0 to %c6 step %c1 {
              %8 = arith.addi %4, %arg4 : index
              %9 = arith.cmpi slt, %8, %c64 : index
              scf.if %9 {
                scf.for %arg5 = %c0 to %c16 step %c1 {
                  %10 = arith.addi %3, %arg5 : index
                  scf.for %arg6 = %c0 to %c64 step %c1 {
                    sched.block "C" spatial(%8, %10) reduction(%arg6) accesses {
                      sched.read %1[%8, %arg6] [1, 1] : memref<64x64xf32>
                      sched.read %alloc_0[%arg6, %arg5] [1, 1] : memref<64x16xf32>
                      sched.read %alloc[%8, %10] [1, 1] : memref<64x64xf32>
                      sched.write %alloc[%8, %10] [1, 1] : memref<64x64xf32>
                    } body {
                      %11 = memref.load %1[%8, %arg6] : memref<64x64xf32>
                      %12 = memref.load %alloc_0[%arg6, %arg5] : memref<64x16xf32>
                      %13 = memref.load %alloc[%8, %10] : memref<64x64xf32>
                      %14 = arith.mulf %11, %12 : f32
                      %15 = arith.addf %13, %14 : f32
                      memref.store %15, %alloc[%8, %10] : memref<64x64xf32>
                    }
                  }
                }
              }
            }
          }
        }
      }
      memref.dealloc %alloc_0 : memref<64x16xf32>
    } {sched.kind = "parallel"}
    %2 = bufferization.to_tensor %alloc restrict writable : memref<64x64xf32> to tensor<64x64xf32>
    return %2 : tensor<64x64xf32>
  }
  func.func private @fma_f32_6x16x64(%arg0: memref<6x64xf32, strided<[?, 1], offset: ?>>, %arg1: memref<64x16xf32, strided<[?, 1], offset: ?>>, %arg2: memref<6x16xf32, strided<[?, 1], offset: ?>>) attributes {sched.intrinsic} {
    %c0 = arith.constant 0 : index
    %c16 = arith.constant 16 : index
    %c16_0 = arith.constant 16 : index
    scf.for %arg3 = %c0 to %c16 step %c16_0 {
      %c0_1 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      %c4 = arith.constant 4 : index
      %c5 = arith.constant 5 : index
      %0 = vector.load %arg2[%c0_1, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      %1 = vector.load %arg2[%c1, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      %2 = vector.load %arg2[%c2, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      %3 = vector.load %arg2[%c3, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      %4 = vector.load %arg2[%c4, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      %5 = vector.load %arg2[%c5, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      %c0_2 = arith.constant 0 : index
      %c64 = arith.constant 64 : index
      %c1_3 = arith.constant 1 : index
      %6:6 = scf.for %arg4 = %c0_2 to %c64 step %c1_3 iter_args(%arg5 = %0, %arg6 = %1, %arg7 = %2, %arg8 = %3, %arg9 = %4, %arg10 = %5) -> (vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>) {
        %7 = vector.load %arg1[%arg4, %arg3] : memref<64x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
        %8 = memref.load %arg0[%c0_1, %arg4] : memref<6x64xf32, strided<[?, 1], offset: ?>>
        %9 = vector.broadcast %8 : f32 to vector<16xf32>
        %10 = vector.fma %9, %7, %arg5 : vector<16xf32>
        %11 = memref.load %arg0[%c1, %arg4] : memref<6x64xf32, strided<[?, 1], offset: ?>>
        %12 = vector.broadcast %11 : f32 to vector<16xf32>
        %13 = vector.fma %12, %7, %arg6 : vector<16xf32>
        %14 = memref.load %arg0[%c2, %arg4] : memref<6x64xf32, strided<[?, 1], offset: ?>>
        %15 = vector.broadcast %14 : f32 to vector<16xf32>
        %16 = vector.fma %15, %7, %arg7 : vector<16xf32>
        %17 = memref.load %arg0[%c3, %arg4] : memref<6x64xf32, strided<[?, 1], offset: ?>>
        %18 = vector.broadcast %17 : f32 to vector<16xf32>
        %19 = vector.fma %18, %7, %arg8 : vector<16xf32>
        %20 = memref.load %arg0[%c4, %arg4] : memref<6x64xf32, strided<[?, 1], offset: ?>>
        %21 = vector.broadcast %20 : f32 to vector<16xf32>
        %22 = vector.fma %21, %7, %arg9 : vector<16xf32>
        %23 = memref.load %arg0[%c5, %arg4] : memref<6x64xf32, strided<[?, 1], offset: ?>>
        %24 = vector.broadcast %23 : f32 to vector<16xf32>
        %25 = vector.fma %24, %7, %arg10 : vector<16xf32>
        scf.yield %10, %13, %16, %19, %22, %25 : vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>
      }
      vector.store %6#0, %arg2[%c0_1, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      vector.store %6#1, %arg2[%c1, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      vector.store %6#2, %arg2[%c2, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      vector.store %6#3, %arg2[%c3, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      vector.store %6#4, %arg2[%c4, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
      vector.store %6#5, %arg2[%c5, %arg3] : memref<6x16xf32, strided<[?, 1], offset: ?>>, vector<16xf32>
    }
    return
  }
}
