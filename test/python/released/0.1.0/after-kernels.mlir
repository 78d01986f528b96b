module attributes {flowir.cpu = "x86-64", flowir.cpu_features = "+sse,+sse2", flowir.threads = 2 : i64, flowir.triple = "x86_64-unknown-linux-gnu"} {
  memref.global "private" constant @constant_0 : memref<3x8x8xf32> = dense<"0x000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE00000000000080BE000000000000803E000000BE0000003E000080BE000000000000803E000080BE0000003E000000BE0000803E00000000000080BE0000003E000000BE000080BE0000803E0000003E00000000000000BE000080BE0000803E0000003E000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE00000000000080BE000000000000803E000000BE0000003E000080BE000000000000803E000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE0000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE0000803E00000000000080BE0000003E000000BE0000803E00000000000080BE00000000000000BE000080BE0000803E0000003E00000000000000BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE0000003E0000803E000080BE000000BE000000000000003E0000803E000080BE000000BE0000003E000080BE000000000000803E000000BE0000003E000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E000000000000803E000000BE0000003E000080BE000000000000803E000000BE0000003E000000BE0000803E00000000000080BE0000003E000000BE0000803E0000803E0000003E00000000000000BE000080BE0000803E0000003E00000000000080BE000080BE000080BE000080BE000080BE000080BE000080BE000080BE000000BE000000000000003E0000803E000080BE000000BE000000000000003E000000000000803E000000BE0000003E000080BE000000000000803E000000BE">
  func.func private @double_dispatch_0(%arg0: memref<?x24xf32>, %arg1: index, %arg2: memref<?x24xf32>) attributes {flow.kernel} {
    %c8 = arith.constant 8 : index
    %c0 = arith.constant 0 : index
    %c-1 = arith.constant -1 : index
    %c5460 = arith.constant 5460 : index
    %c5461 = arith.constant 5461 : index
    %c131072 = arith.constant 131072 : index
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %c43688 = arith.constant 43688 : index
    %c24 = arith.constant 24 : index
    %c0_0 = arith.constant 0 : index
    %dim = memref.dim %arg0, %c0_0 : memref<?x24xf32>
    %0 = arith.muli %dim, %c24 : index
    %reinterpret_cast = memref.reinterpret_cast %arg0 to offset: [0], sizes: [%0], strides: [1] : memref<?x24xf32> to memref<?xf32>
    %reinterpret_cast_1 = memref.reinterpret_cast %arg2 to offset: [0], sizes: [%0], strides: [1] : memref<?x24xf32> to memref<?xf32>
    %1 = arith.minsi %0, %c43688 : index
    %2 = arith.muli %1, %c3 : index
    %3 = arith.addi %2, %c1 : index
    %4 = arith.maxsi %3, %c1 : index
    %5 = arith.divui %c131072, %4 : index
    %6 = arith.addi %5, %c1 : index
    %7 = arith.maxsi %6, %c1 : index
    %8 = arith.muli %dim, %c3 : index
    %9 = arith.addi %8, %c5460 : index
    %10 = arith.divui %9, %c5461 : index
    %11 = arith.addi %10, %c-1 : index
    %12 = arith.floordivsi %11, %7 : index
    %13 = arith.addi %12, %c1 : index
    scf.forall (%arg3) in (%13) {
      %14 = arith.maxsi %13, %c1 : index
      %15 = arith.muli %arg3, %10 : index
      %16 = arith.divui %15, %14 : index
      %17 = arith.muli %16, %c-1 : index
      %18 = arith.maxsi %13, %c1 : index
      %19 = arith.addi %10, %15 : index
      %20 = arith.divui %19, %18 : index
      %21 = arith.addi %17, %20 : index
      scf.for %arg4 = %c0 to %21 step %c1 {
        %22 = arith.addi %16, %arg4 : index
        %23 = arith.maxsi %10, %c1 : index
        %24 = arith.muli %dim, %22 : index
        %25 = arith.muli %24, %c3 : index
        %26 = arith.addi %8, %25 : index
        %27 = arith.divui %26, %23 : index
        %28 = arith.maxsi %10, %c1 : index
        %29 = arith.divui %25, %28 : index
        %30 = arith.muli %29, %c-1 : index
        %31 = arith.addi %27, %30 : index
        scf.for %arg5 = %c0 to %31 step %c1 {
          %32 = arith.addi %29, %arg5 : index
          %33 = arith.muli %32, %c8 : index
          %34 = vector.load %reinterpret_cast[%33] : memref<?xf32>, vector<8xf32>
          %35 = arith.addf %34, %34 : vector<8xf32>
          vector.store %35, %reinterpret_cast_1[%33] : memref<?xf32>, vector<8xf32>
        }
      }
    }
    return
  }
  func.func private @double.shape(%arg0: index) -> index attributes {flowir.shapes_only} {
    return %arg0 : index
  }
  func.func private @double(%arg0: memref<?x24xf32>, %arg1: memref<?x24xf32> {flowir.out_param = 0 : i64}) attributes {flowir.results = ["out-param"], flowir.shape_function = @double.shape, flowir.signature = (tensor<?x24xf32>) -> tensor<?x24xf32>} {
    %c0 = arith.constant 0 : index
    %dim = memref.dim %arg0, %c0 : memref<?x24xf32>
    %c0_0 = arith.constant 0 : index
    %dim_1 = memref.dim %arg1, %c0_0 : memref<?x24xf32>
    %0 = arith.cmpi eq, %dim, %dim_1 : index
    cf.assert %0, "a tensor is reshaped to another number of elements"
    call @double_dispatch_0(%arg0, %dim, %arg1) : (memref<?x24xf32>, index, memref<?x24xf32>) -> ()
    return
  }
  func.func private @main_dispatch_0(%arg0: index, %arg1: memref<?x8xf32>, %arg2: memref<3x8x8xf32>, %arg3: memref<?x24xf32>) attributes {flow.kernel} {
    %c43 = arith.constant 43 : index
    %c35 = arith.constant 35 : index
    %c27 = arith.constant 27 : index
    %c19 = arith.constant 19 : index
    %c11 = arith.constant 11 : index
    %c42 = arith.constant 42 : index
    %c34 = arith.constant 34 : index
    %c26 = arith.constant 26 : index
    %c18 = arith.constant 18 : index
    %c10 = arith.constant 10 : index
    %c41 = arith.constant 41 : index
    %c33 = arith.constant 33 : index
    %c25 = arith.constant 25 : index
    %c17 = arith.constant 17 : index
    %c9 = arith.constant 9 : index
    %c40 = arith.constant 40 : index
    %c4 = arith.constant 4 : index
    %c32 = arith.constant 32 : index
    %c-2 = arith.constant -2 : index
    %c64 = arith.constant 64 : index
    %c16 = arith.constant 16 : index
    %c31 = arith.constant 31 : index
    %c2 = arith.constant 2 : index
    %cst = arith.constant dense<0.000000e+00> : vector<8xf32>
    %c0 = arith.constant 0 : index
    %c-1 = arith.constant -1 : index
    %c348 = arith.constant 348 : index
    %c5 = arith.constant 5 : index
    %c6 = arith.constant 6 : index
    %c349 = arith.constant 349 : index
    %c1 = arith.constant 1 : index
    %c8192 = arith.constant 8192 : index
    %c3 = arith.constant 3 : index
    %c262144 = arith.constant 262144 : index
    %c24 = arith.constant 24 : index
    %c8 = arith.constant 8 : index
    %c0_0 = arith.constant 0 : index
    %dim = memref.dim %arg1, %c0_0 : memref<?x8xf32>
    %0 = arith.muli %dim, %c8 : index
    %reinterpret_cast = memref.reinterpret_cast %arg1 to offset: [0], sizes: [%0], strides: [1] : memref<?x8xf32> to memref<?xf32>
    %reinterpret_cast_1 = memref.reinterpret_cast %arg2 to offset: [0], sizes: [192], strides: [1] : memref<3x8x8xf32> to memref<192xf32>
    %1 = arith.muli %dim, %c24 : index
    %reinterpret_cast_2 = memref.reinterpret_cast %arg3 to offset: [0], sizes: [%1], strides: [1] : memref<?x24xf32> to memref<?xf32>
    %2 = arith.muli %dim, %c3 : index
    %3 = arith.divui %2, %c262144 : index
    %4 = arith.minsi %3, %c24 : index
    %5 = arith.divui %2, %c8192 : index
    %6 = arith.addi %5, %c1 : index
    %7 = arith.addi %4, %c8 : index
    %8 = arith.minsi %6, %7 : index
    %9 = arith.addi %dim, %c5 : index
    %10 = arith.divui %9, %c6 : index
    %11 = arith.addi %10, %c348 : index
    %12 = arith.divui %11, %c349 : index
    %13 = arith.maxsi %12, %c1 : index
    %14 = arith.addi %8, %c-1 : index
    %15 = arith.floordivsi %14, %13 : index
    %16 = arith.addi %15, %c1 : index
    %17 = arith.minsi %16, %c3 : index
    %18 = arith.maxsi %17, %c1 : index
    %19 = arith.divui %8, %18 : index
    %20 = arith.minsi %19, %10 : index
    %21 = arith.minsi %20, %12 : index
    %22 = arith.addi %12, %20 : index
    %23 = arith.muli %21, %c-1 : index
    %24 = arith.addi %22, %23 : index
    %25 = arith.muli %17, %24 : index
    scf.forall (%arg4) in (%25) {
      %26 = arith.maxsi %17, %c1 : index
      %27 = arith.maxsi %24, %c1 : index
      %28 = arith.divui %arg4, %27 : index
      %29 = arith.muli %28, %c3 : index
      %30 = arith.addi %29, %c3 : index
      %31 = arith.divui %30, %26 : index
      %32 = arith.maxsi %17, %c1 : index
      %33 = arith.divui %29, %32 : index
      %34 = arith.muli %33, %c-1 : index
      %35 = arith.addi %31, %34 : index
      scf.for %arg5 = %c0 to %35 step %c1 {
        %36 = arith.addi %33, %arg5 : index
        %37 = arith.maxsi %24, %c1 : index
        %38 = arith.muli %arg4, %10 : index
        %39 = arith.divui %38, %37 : index
        %40 = arith.muli %39, %c-1 : index
        %41 = arith.maxsi %24, %c1 : index
        %42 = arith.addi %10, %38 : index
        %43 = arith.divui %42, %41 : index
        %44 = arith.addi %40, %43 : index
        scf.for %arg6 = %c0 to %44 step %c1 {
          %45 = arith.muli %10, %28 : index
          %46 = arith.muli %45, %c-1 : index
          %47 = arith.addi %46, %39 : index
          %48 = arith.addi %47, %arg6 : index
          %49 = arith.maxsi %10, %c1 : index
          %50 = arith.muli %dim, %48 : index
          %51 = arith.divui %50, %49 : index
          %52 = arith.maxsi %10, %c1 : index
          %53 = arith.addi %dim, %50 : index
          %54 = arith.divui %53, %52 : index
          %55 = arith.muli %51, %c-1 : index
          %56 = arith.addi %54, %55 : index
          scf.for %arg7 = %c0 to %56 step %c1 {
            %60 = arith.addi %51, %arg7 : index
            %61 = arith.muli %36, %c8 : index
            %62 = arith.muli %60, %c24 : index
            %63 = arith.addi %61, %62 : index
            memref.prefetch %reinterpret_cast_2[%63], write, locality<3>, data : memref<?xf32>
          }
          %57 = arith.cmpi eq, %56, %c6 : index
          %58:6 = scf.if %57 -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) {
            %60:6 = scf.for %arg7 = %c0 to %c2 step %c1 iter_args(%arg8 = %cst, %arg9 = %cst, %arg10 = %cst, %arg11 = %cst, %arg12 = %cst, %arg13 = %cst) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) {
              %61 = arith.maxsi %24, %c1 : index
              %62 = arith.divui %10, %61 : index
              %63 = arith.maxsi %62, %c1 : index
              %64 = arith.divui %c31, %63 : index
              %65 = arith.addi %64, %c1 : index
              %66 = arith.minsi %65, %c16 : index
              %67 = arith.muli %36, %c64 : index
              %68 = arith.muli %48, %66 : index
              %69 = arith.muli %68, %c2 : index
              %70 = arith.addi %67, %69 : index
              %71 = arith.muli %arg7, %66 : index
              %72 = arith.addi %70, %71 : index
              %73 = arith.muli %66, %10 : index
              %74 = arith.muli %73, %28 : index
              %75 = arith.muli %74, %c2 : index
              %76 = arith.addi %72, %75 : index
              %77 = arith.muli %66, %39 : index
              %78 = arith.muli %77, %c-2 : index
              %79 = arith.addi %76, %78 : index
              %80 = arith.addi %79, %c64 : index
              memref.prefetch %reinterpret_cast_1[%80], read, locality<2>, data : memref<192xf32>
              %81 = arith.muli %arg7, %c32 : index
              %82 = arith.addi %67, %81 : index
              %83 = vector.load %reinterpret_cast_1[%82] : memref<192xf32>, vector<8xf32>
              %84 = arith.muli %51, %c8 : index
              %85 = arith.muli %arg7, %c4 : index
              %86 = arith.addi %84, %85 : index
              %87 = memref.load %reinterpret_cast[%86] : memref<?xf32>
              %88 = vector.broadcast %87 : f32 to vector<8xf32>
              %89 = arith.mulf %88, %83 : vector<8xf32>
              %90 = arith.addf %89, %arg8 : vector<8xf32>
              %91 = arith.addi %86, %c8 : index
              %92 = memref.load %reinterpret_cast[%91] : memref<?xf32>
              %93 = vector.broadcast %92 : f32 to vector<8xf32>
              %94 = arith.mulf %93, %83 : vector<8xf32>
              %95 = arith.addf %94, %arg9 : vector<8xf32>
              %96 = arith.addi %86, %c16 : index
              %97 = memref.load %reinterpret_cast[%96] : memref<?xf32>
              %98 = vector.broadcast %97 : f32 to vector<8xf32>
              %99 = arith.mulf %98, %83 : vector<8xf32>
              %100 = arith.addf %99, %arg10 : vector<8xf32>
              %101 = arith.addi %86, %c24 : index
              %102 = memref.load %reinterpret_cast[%101] : memref<?xf32>
              %103 = vector.broadcast %102 : f32 to vector<8xf32>
              %104 = arith.mulf %103, %83 : vector<8xf32>
              %105 = arith.addf %104, %arg11 : vector<8xf32>
              %106 = arith.addi %86, %c32 : index
              %107 = memref.load %reinterpret_cast[%106] : memref<?xf32>
              %108 = vector.broadcast %107 : f32 to vector<8xf32>
              %109 = arith.mulf %108, %83 : vector<8xf32>
              %110 = arith.addf %109, %arg12 : vector<8xf32>
              %111 = arith.addi %86, %c40 : index
              %112 = memref.load %reinterpret_cast[%111] : memref<?xf32>
              %113 = vector.broadcast %112 : f32 to vector<8xf32>
              %114 = arith.mulf %113, %83 : vector<8xf32>
              %115 = arith.addf %114, %arg13 : vector<8xf32>
              %116 = arith.addi %82, %c8 : index
              %117 = vector.load %reinterpret_cast_1[%116] : memref<192xf32>, vector<8xf32>
              %118 = arith.addi %86, %c1 : index
              %119 = memref.load %reinterpret_cast[%118] : memref<?xf32>
              %120 = vector.broadcast %119 : f32 to vector<8xf32>
              %121 = arith.mulf %120, %117 : vector<8xf32>
              %122 = arith.addf %121, %90 : vector<8xf32>
              %123 = arith.addi %86, %c9 : index
              %124 = memref.load %reinterpret_cast[%123] : memref<?xf32>
              %125 = vector.broadcast %124 : f32 to vector<8xf32>
              %126 = arith.mulf %125, %117 : vector<8xf32>
              %127 = arith.addf %126, %95 : vector<8xf32>
              %128 = arith.addi %86, %c17 : index
              %129 = memref.load %reinterpret_cast[%128] : memref<?xf32>
              %130 = vector.broadcast %129 : f32 to vector<8xf32>
              %131 = arith.mulf %130, %117 : vector<8xf32>
              %132 = arith.addf %131, %100 : vector<8xf32>
              %133 = arith.addi %86, %c25 : index
              %134 = memref.load %reinterpret_cast[%133] : memref<?xf32>
              %135 = vector.broadcast %134 : f32 to vector<8xf32>
              %136 = arith.mulf %135, %117 : vector<8xf32>
              %137 = arith.addf %136, %105 : vector<8xf32>
              %138 = arith.addi %86, %c33 : index
              %139 = memref.load %reinterpret_cast[%138] : memref<?xf32>
              %140 = vector.broadcast %139 : f32 to vector<8xf32>
              %141 = arith.mulf %140, %117 : vector<8xf32>
              %142 = arith.addf %141, %110 : vector<8xf32>
              %143 = arith.addi %86, %c41 : index
              %144 = memref.load %reinterpret_cast[%143] : memref<?xf32>
              %145 = vector.broadcast %144 : f32 to vector<8xf32>
              %146 = arith.mulf %145, %117 : vector<8xf32>
              %147 = arith.addf %146, %115 : vector<8xf32>
              %148 = arith.addi %82, %c16 : index
              %149 = vector.load %reinterpret_cast_1[%148] : memref<192xf32>, vector<8xf32>
              %150 = arith.addi %86, %c2 : index
              %151 = memref.load %reinterpret_cast[%150] : memref<?xf32>
              %152 = vector.broadcast %151 : f32 to vector<8xf32>
              %153 = arith.mulf %152, %149 : vector<8xf32>
              %154 = arith.addf %153, %122 : vector<8xf32>
              %155 = arith.addi %86, %c10 : index
              %156 = memref.load %reinterpret_cast[%155] : memref<?xf32>
              %157 = vector.broadcast %156 : f32 to vector<8xf32>
              %158 = arith.mulf %157, %149 : vector<8xf32>
              %159 = arith.addf %158, %127 : vector<8xf32>
              %160 = arith.addi %86, %c18 : index
              %161 = memref.load %reinterpret_cast[%160] : memref<?xf32>
              %162 = vector.broadcast %161 : f32 to vector<8xf32>
              %163 = arith.mulf %162, %149 : vector<8xf32>
              %164 = arith.addf %163, %132 : vector<8xf32>
              %165 = arith.addi %86, %c26 : index
              %166 = memref.load %reinterpret_cast[%165] : memref<?xf32>
              %167 = vector.broadcast %166 : f32 to vector<8xf32>
              %168 = arith.mulf %167, %149 : vector<8xf32>
              %169 = arith.addf %168, %137 : vector<8xf32>
              %170 = arith.addi %86, %c34 : index
              %171 = memref.load %reinterpret_cast[%170] : memref<?xf32>
              %172 = vector.broadcast %171 : f32 to vector<8xf32>
              %173 = arith.mulf %172, %149 : vector<8xf32>
              %174 = arith.addf %173, %142 : vector<8xf32>
              %175 = arith.addi %86, %c42 : index
              %176 = memref.load %reinterpret_cast[%175] : memref<?xf32>
              %177 = vector.broadcast %176 : f32 to vector<8xf32>
              %178 = arith.mulf %177, %149 : vector<8xf32>
              %179 = arith.addf %178, %147 : vector<8xf32>
              %180 = arith.addi %82, %c24 : index
              %181 = vector.load %reinterpret_cast_1[%180] : memref<192xf32>, vector<8xf32>
              %182 = arith.addi %86, %c3 : index
              %183 = memref.load %reinterpret_cast[%182] : memref<?xf32>
              %184 = vector.broadcast %183 : f32 to vector<8xf32>
              %185 = arith.mulf %184, %181 : vector<8xf32>
              %186 = arith.addf %185, %154 : vector<8xf32>
              %187 = arith.addi %86, %c11 : index
              %188 = memref.load %reinterpret_cast[%187] : memref<?xf32>
              %189 = vector.broadcast %188 : f32 to vector<8xf32>
              %190 = arith.mulf %189, %181 : vector<8xf32>
              %191 = arith.addf %190, %159 : vector<8xf32>
              %192 = arith.addi %86, %c19 : index
              %193 = memref.load %reinterpret_cast[%192] : memref<?xf32>
              %194 = vector.broadcast %193 : f32 to vector<8xf32>
              %195 = arith.mulf %194, %181 : vector<8xf32>
              %196 = arith.addf %195, %164 : vector<8xf32>
              %197 = arith.addi %86, %c27 : index
              %198 = memref.load %reinterpret_cast[%197] : memref<?xf32>
              %199 = vector.broadcast %198 : f32 to vector<8xf32>
              %200 = arith.mulf %199, %181 : vector<8xf32>
              %201 = arith.addf %200, %169 : vector<8xf32>
              %202 = arith.addi %86, %c35 : index
              %203 = memref.load %reinterpret_cast[%202] : memref<?xf32>
              %204 = vector.broadcast %203 : f32 to vector<8xf32>
              %205 = arith.mulf %204, %181 : vector<8xf32>
              %206 = arith.addf %205, %174 : vector<8xf32>
              %207 = arith.addi %86, %c43 : index
              %208 = memref.load %reinterpret_cast[%207] : memref<?xf32>
              %209 = vector.broadcast %208 : f32 to vector<8xf32>
              %210 = arith.mulf %209, %181 : vector<8xf32>
              %211 = arith.addf %210, %179 : vector<8xf32>
              scf.yield %186, %191, %196, %201, %206, %211 : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
            }
            scf.yield %60#0, %60#1, %60#2, %60#3, %60#4, %60#5 : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
          } else {
            %60 = arith.cmpi slt, %c1, %56 : index
            %61 = arith.addi %51, %c1 : index
            %62 = arith.select %60, %61, %51 : index
            %63 = arith.cmpi slt, %c2, %56 : index
            %64 = arith.addi %51, %c2 : index
            %65 = arith.select %63, %64, %51 : index
            %66 = arith.cmpi slt, %c3, %56 : index
            %67 = arith.addi %51, %c3 : index
            %68 = arith.select %66, %67, %51 : index
            %69 = arith.cmpi slt, %c4, %56 : index
            %70 = arith.addi %51, %c4 : index
            %71 = arith.select %69, %70, %51 : index
            %72:5 = scf.for %arg7 = %c0 to %c2 step %c1 iter_args(%arg8 = %cst, %arg9 = %cst, %arg10 = %cst, %arg11 = %cst, %arg12 = %cst) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) {
              %73 = arith.maxsi %24, %c1 : index
              %74 = arith.divui %10, %73 : index
              %75 = arith.maxsi %74, %c1 : index
              %76 = arith.divui %c31, %75 : index
              %77 = arith.addi %76, %c1 : index
              %78 = arith.minsi %77, %c16 : index
              %79 = arith.muli %36, %c64 : index
              %80 = arith.muli %48, %78 : index
              %81 = arith.muli %80, %c2 : index
              %82 = arith.addi %79, %81 : index
              %83 = arith.muli %arg7, %78 : index
              %84 = arith.addi %82, %83 : index
              %85 = arith.muli %78, %10 : index
              %86 = arith.muli %85, %28 : index
              %87 = arith.muli %86, %c2 : index
              %88 = arith.addi %84, %87 : index
              %89 = arith.muli %78, %39 : index
              %90 = arith.muli %89, %c-2 : index
              %91 = arith.addi %88, %90 : index
              %92 = arith.addi %91, %c64 : index
              memref.prefetch %reinterpret_cast_1[%92], read, locality<2>, data : memref<192xf32>
              %93 = arith.muli %arg7, %c32 : index
              %94 = arith.addi %79, %93 : index
              %95 = vector.load %reinterpret_cast_1[%94] : memref<192xf32>, vector<8xf32>
              %96 = arith.muli %51, %c8 : index
              %97 = arith.muli %arg7, %c4 : index
              %98 = arith.addi %96, %97 : index
              %99 = memref.load %reinterpret_cast[%98] : memref<?xf32>
              %100 = vector.broadcast %99 : f32 to vector<8xf32>
              %101 = arith.mulf %100, %95 : vector<8xf32>
              %102 = arith.addf %101, %arg8 : vector<8xf32>
              %103 = arith.muli %62, %c8 : index
              %104 = arith.addi %103, %97 : index
              %105 = memref.load %reinterpret_cast[%104] : memref<?xf32>
              %106 = vector.broadcast %105 : f32 to vector<8xf32>
              %107 = arith.mulf %106, %95 : vector<8xf32>
              %108 = arith.addf %107, %arg9 : vector<8xf32>
              %109 = arith.muli %65, %c8 : index
              %110 = arith.addi %109, %97 : index
              %111 = memref.load %reinterpret_cast[%110] : memref<?xf32>
              %112 = vector.broadcast %111 : f32 to vector<8xf32>
              %113 = arith.mulf %112, %95 : vector<8xf32>
              %114 = arith.addf %113, %arg10 : vector<8xf32>
              %115 = arith.muli %68, %c8 : index
              %116 = arith.addi %115, %97 : index
              %117 = memref.load %reinterpret_cast[%116] : memref<?xf32>
              %118 = vector.broadcast %117 : f32 to vector<8xf32>
              %119 = arith.mulf %118, %95 : vector<8xf32>
              %120 = arith.addf %119, %arg11 : vector<8xf32>
              %121 = arith.muli %71, %c8 : index
              %122 = arith.addi %121, %97 : index
              %123 = memref.load %reinterpret_cast[%122] : memref<?xf32>
              %124 = vector.broadcast %123 : f32 to vector<8xf32>
              %125 = arith.mulf %124, %95 : vector<8xf32>
              %126 = arith.addf %125, %arg12 : vector<8xf32>
              %127 = arith.addi %94, %c8 : index
              %128 = vector.load %reinterpret_cast_1[%127] : memref<192xf32>, vector<8xf32>
              %129 = arith.addi %98, %c1 : index
              %130 = memref.load %reinterpret_cast[%129] : memref<?xf32>
              %131 = vector.broadcast %130 : f32 to vector<8xf32>
              %132 = arith.mulf %131, %128 : vector<8xf32>
              %133 = arith.addf %132, %102 : vector<8xf32>
              %134 = arith.addi %104, %c1 : index
              %135 = memref.load %reinterpret_cast[%134] : memref<?xf32>
              %136 = vector.broadcast %135 : f32 to vector<8xf32>
              %137 = arith.mulf %136, %128 : vector<8xf32>
              %138 = arith.addf %137, %108 : vector<8xf32>
              %139 = arith.addi %110, %c1 : index
              %140 = memref.load %reinterpret_cast[%139] : memref<?xf32>
              %141 = vector.broadcast %140 : f32 to vector<8xf32>
              %142 = arith.mulf %141, %128 : vector<8xf32>
              %143 = arith.addf %142, %114 : vector<8xf32>
              %144 = arith.addi %116, %c1 : index
              %145 = memref.load %reinterpret_cast[%144] : memref<?xf32>
              %146 = vector.broadcast %145 : f32 to vector<8xf32>
              %147 = arith.mulf %146, %128 : vector<8xf32>
              %148 = arith.addf %147, %120 : vector<8xf32>
              %149 = arith.addi %122, %c1 : index
              %150 = memref.load %reinterpret_cast[%149] : memref<?xf32>
              %151 = vector.broadcast %150 : f32 to vector<8xf32>
              %152 = arith.mulf %151, %128 : vector<8xf32>
              %153 = arith.addf %152, %126 : vector<8xf32>
              %154 = arith.addi %94, %c16 : index
              %155 = vector.load %reinterpret_cast_1[%154] : memref<192xf32>, vector<8xf32>
              %156 = arith.addi %98, %c2 : index
              %157 = memref.load %reinterpret_cast[%156] : memref<?xf32>
              %158 = vector.broadcast %157 : f32 to vector<8xf32>
              %159 = arith.mulf %158, %155 : vector<8xf32>
              %160 = arith.addf %159, %133 : vector<8xf32>
              %161 = arith.addi %104, %c2 : index
              %162 = memref.load %reinterpret_cast[%161] : memref<?xf32>
              %163 = vector.broadcast %162 : f32 to vector<8xf32>
              %164 = arith.mulf %163, %155 : vector<8xf32>
              %165 = arith.addf %164, %138 : vector<8xf32>
              %166 = arith.addi %110, %c2 : index
              %167 = memref.load %reinterpret_cast[%166] : memref<?xf32>
              %168 = vector.broadcast %167 : f32 to vector<8xf32>
              %169 = arith.mulf %168, %155 : vector<8xf32>
              %170 = arith.addf %169, %143 : vector<8xf32>
              %171 = arith.addi %116, %c2 : index
              %172 = memref.load %reinterpret_cast[%171] : memref<?xf32>
              %173 = vector.broadcast %172 : f32 to vector<8xf32>
              %174 = arith.mulf %173, %155 : vector<8xf32>
              %175 = arith.addf %174, %148 : vector<8xf32>
              %176 = arith.addi %122, %c2 : index
              %177 = memref.load %reinterpret_cast[%176] : memref<?xf32>
              %178 = vector.broadcast %177 : f32 to vector<8xf32>
              %179 = arith.mulf %178, %155 : vector<8xf32>
              %180 = arith.addf %179, %153 : vector<8xf32>
              %181 = arith.addi %94, %c24 : index
              %182 = vector.load %reinterpret_cast_1[%181] : memref<192xf32>, vector<8xf32>
              %183 = arith.addi %98, %c3 : index
              %184 = memref.load %reinterpret_cast[%183] : memref<?xf32>
              %185 = vector.broadcast %184 : f32 to vector<8xf32>
              %186 = arith.mulf %185, %182 : vector<8xf32>
              %187 = arith.addf %186, %160 : vector<8xf32>
              %188 = arith.addi %104, %c3 : index
              %189 = memref.load %reinterpret_cast[%188] : memref<?xf32>
              %190 = vector.broadcast %189 : f32 to vector<8xf32>
              %191 = arith.mulf %190, %182 : vector<8xf32>
              %192 = arith.addf %191, %165 : vector<8xf32>
              %193 = arith.addi %110, %c3 : index
              %194 = memref.load %reinterpret_cast[%193] : memref<?xf32>
              %195 = vector.broadcast %194 : f32 to vector<8xf32>
              %196 = arith.mulf %195, %182 : vector<8xf32>
              %197 = arith.addf %196, %170 : vector<8xf32>
              %198 = arith.addi %116, %c3 : index
              %199 = memref.load %reinterpret_cast[%198] : memref<?xf32>
              %200 = vector.broadcast %199 : f32 to vector<8xf32>
              %201 = arith.mulf %200, %182 : vector<8xf32>
              %202 = arith.addf %201, %175 : vector<8xf32>
              %203 = arith.addi %122, %c3 : index
              %204 = memref.load %reinterpret_cast[%203] : memref<?xf32>
              %205 = vector.broadcast %204 : f32 to vector<8xf32>
              %206 = arith.mulf %205, %182 : vector<8xf32>
              %207 = arith.addf %206, %180 : vector<8xf32>
              scf.yield %187, %192, %197, %202, %207 : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
            }
            scf.yield %72#0, %72#1, %72#2, %72#3, %72#4, %cst : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
          }
          %59:6 = scf.for %arg7 = %c0 to %56 step %c1 iter_args(%arg8 = %58#0, %arg9 = %58#1, %arg10 = %58#2, %arg11 = %58#3, %arg12 = %58#4, %arg13 = %58#5) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) {
            %60 = arith.addi %51, %arg7 : index
            %cst_3 = arith.constant 0.000000e+00 : f32
            %61 = vector.broadcast %cst_3 : f32 to vector<8xf32>
            %62 = arith.addf %arg8, %61 : vector<8xf32>
            %63 = arith.muli %36, %c8 : index
            %64 = arith.muli %60, %c24 : index
            %65 = arith.addi %63, %64 : index
            vector.store %62, %reinterpret_cast_2[%65] : memref<?xf32>, vector<8xf32>
            scf.yield %arg9, %arg10, %arg11, %arg12, %arg13, %arg13 : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
          }
        }
      }
    }
    return
  }
  func.func private @main_dispatch_1(%arg0: index, %arg1: memref<?x24xf32>, %arg2: memref<?x24xf32>) attributes {flow.kernel} {
    %cst = arith.constant 8.88178419E-16 : f32
    %cst_0 = arith.constant 1.2676506E+30 : f32
    %cst_1 = arith.constant 1.12589991E+15 : f32
    %cst_2 = arith.constant 7.88860905E-31 : f32
    %cst_3 = arith.constant 1.000000e+00 : f32
    %cst_4 = arith.constant dense<23> : vector<8xi32>
    %cst_5 = arith.constant dense<2.32830644E-10> : vector<8xf32>
    %cst_6 = arith.constant dense<1.16413532E-10> : vector<8xf32>
    %cst_7 = arith.constant dense<3.88061527E-11> : vector<8xf32>
    %cst_8 = arith.constant dense<9.75333962E-12> : vector<8xf32>
    %cst_9 = arith.constant dense<1.9354067E-12> : vector<8xf32>
    %cst_10 = arith.constant dense<2.12194442E-4> : vector<8xf32>
    %cst_11 = arith.constant dense<-0.693359375> : vector<8xf32>
    %cst_12 = arith.constant dense<1.44269502> : vector<8xf32>
    %cst_13 = arith.constant dense<0x4B40009F> : vector<8xf32>
    %cst_14 = arith.constant dense<-110.210403> : vector<8xf32>
    %cst_15 = arith.constant dense<-0.000000e+00> : vector<8xf32>
    %c8 = arith.constant 8 : index
    %c3 = arith.constant 3 : index
    %cst_16 = arith.constant dense<0xFF800000> : vector<8xf32>
    %c-1 = arith.constant -1 : index
    %c1 = arith.constant 1 : index
    %c0 = arith.constant 0 : index
    %c101 = arith.constant 101 : index
    %c102 = arith.constant 102 : index
    %c24 = arith.constant 24 : index
    %c0_17 = arith.constant 0 : index
    %dim = memref.dim %arg1, %c0_17 : memref<?x24xf32>
    %0 = arith.muli %dim, %c24 : index
    %reinterpret_cast = memref.reinterpret_cast %arg1 to offset: [0], sizes: [%0], strides: [1] : memref<?x24xf32> to memref<?xf32>
    %reinterpret_cast_18 = memref.reinterpret_cast %arg2 to offset: [0], sizes: [%0], strides: [1] : memref<?x24xf32> to memref<?xf32>
    %1 = arith.addi %dim, %c101 : index
    %2 = arith.divui %1, %c102 : index
    scf.forall (%arg3) in (%2) {
      %3 = arith.maxsi %2, %c1 : index
      %4 = arith.muli %dim, %arg3 : index
      %5 = arith.addi %dim, %4 : index
      %6 = arith.divui %5, %3 : index
      %7 = arith.maxsi %2, %c1 : index
      %8 = arith.divui %4, %7 : index
      %9 = arith.muli %8, %c-1 : index
      %10 = arith.addi %6, %9 : index
      scf.for %arg4 = %c0 to %10 step %c1 {
        %11 = arith.addi %8, %arg4 : index
        %12 = scf.for %arg5 = %c0 to %c3 step %c1 iter_args(%arg6 = %cst_16) -> (vector<8xf32>) {
          %34 = arith.muli %11, %c24 : index
          %35 = arith.muli %arg5, %c8 : index
          %36 = arith.addi %34, %35 : index
          %37 = vector.load %reinterpret_cast[%36] : memref<?xf32>, vector<8xf32>
          %38 = arith.maximumf %37, %arg6 : vector<8xf32>
          scf.yield %38 : vector<8xf32>
        }
        %13 = vector.shuffle %12, %12 [0, 1, 2, 3] : vector<8xf32>, vector<8xf32>
        %14 = vector.shuffle %12, %12 [4, 5, 6, 7] : vector<8xf32>, vector<8xf32>
        %15 = arith.maximumf %13, %14 : vector<4xf32>
        %16 = vector.shuffle %15, %15 [0, 1] : vector<4xf32>, vector<4xf32>
        %17 = vector.shuffle %15, %15 [2, 3] : vector<4xf32>, vector<4xf32>
        %18 = arith.maximumf %16, %17 : vector<2xf32>
        %19 = vector.extract %18[0] : f32 from vector<2xf32>
        %20 = vector.extract %18[1] : f32 from vector<2xf32>
        %21 = arith.maximumf %19, %20 : f32
        %cst_19 = arith.constant 0xFF800000 : f32
        %22 = arith.maximumf %cst_19, %21 : f32
        %23 = scf.for %arg5 = %c0 to %c3 step %c1 iter_args(%arg6 = %cst_15) -> (vector<8xf32>) {
          %34 = arith.muli %11, %c24 : index
          %35 = arith.muli %arg5, %c8 : index
          %36 = arith.addi %34, %35 : index
          %37 = vector.load %reinterpret_cast[%36] : memref<?xf32>, vector<8xf32>
          %38 = vector.broadcast %22 : f32 to vector<8xf32>
          %39 = arith.subf %37, %38 : vector<8xf32>
          %40 = arith.cmpf ogt, %cst_14, %39 : vector<8xf32>
          %41 = arith.select %40, %cst_14, %39 : vector<8xi1>, vector<8xf32>
          %42 = arith.mulf %41, %cst_12 : vector<8xf32>
          %43 = arith.addf %42, %cst_13 : vector<8xf32>
          %44 = arith.subf %43, %cst_13 : vector<8xf32>
          %45 = arith.mulf %44, %cst_11 : vector<8xf32>
          %46 = arith.addf %45, %41 : vector<8xf32>
          %47 = arith.mulf %44, %cst_10 : vector<8xf32>
          %48 = arith.addf %47, %46 : vector<8xf32>
          %49 = arith.bitcast %43 : vector<8xf32> to vector<8xi32>
          %50 = arith.mulf %cst_9, %48 : vector<8xf32>
          %51 = arith.addf %50, %cst_8 : vector<8xf32>
          %52 = arith.mulf %51, %48 : vector<8xf32>
          %53 = arith.addf %52, %cst_7 : vector<8xf32>
          %54 = arith.mulf %53, %48 : vector<8xf32>
          %55 = arith.addf %54, %cst_6 : vector<8xf32>
          %56 = arith.mulf %55, %48 : vector<8xf32>
          %57 = arith.addf %56, %cst_5 : vector<8xf32>
          %58 = arith.mulf %57, %48 : vector<8xf32>
          %59 = arith.addf %58, %cst_5 : vector<8xf32>
          %60 = arith.shli %49, %cst_4 : vector<8xi32>
          %61 = arith.bitcast %60 : vector<8xi32> to vector<8xf32>
          %62 = arith.mulf %59, %61 : vector<8xf32>
          vector.store %62, %reinterpret_cast_18[%36] : memref<?xf32>, vector<8xf32>
          %63 = arith.addi %36, %c24 : index
          memref.prefetch %reinterpret_cast[%63], read, locality<3>, data : memref<?xf32>
          memref.prefetch %reinterpret_cast_18[%63], write, locality<3>, data : memref<?xf32>
          %64 = arith.addf %62, %arg6 : vector<8xf32>
          scf.yield %64 : vector<8xf32>
        }
        %24 = vector.shuffle %23, %23 [0, 1, 2, 3] : vector<8xf32>, vector<8xf32>
        %25 = vector.shuffle %23, %23 [4, 5, 6, 7] : vector<8xf32>, vector<8xf32>
        %26 = arith.addf %24, %25 : vector<4xf32>
        %27 = vector.shuffle %26, %26 [0, 1] : vector<4xf32>, vector<4xf32>
        %28 = vector.shuffle %26, %26 [2, 3] : vector<4xf32>, vector<4xf32>
        %29 = arith.addf %27, %28 : vector<2xf32>
        %30 = vector.extract %29[0] : f32 from vector<2xf32>
        %31 = vector.extract %29[1] : f32 from vector<2xf32>
        %32 = arith.addf %30, %31 : f32
        %cst_20 = arith.constant 0.000000e+00 : f32
        %33 = arith.addf %cst_20, %32 : f32
        scf.for %arg5 = %c0 to %c3 step %c1 {
          %34 = arith.muli %11, %c24 : index
          %35 = arith.muli %arg5, %c8 : index
          %36 = arith.addi %34, %35 : index
          %37 = vector.load %reinterpret_cast_18[%36] : memref<?xf32>, vector<8xf32>
          %38 = math.absf %33 : f32
          %39 = arith.cmpf olt, %38, %cst_2 : f32
          %40 = arith.select %39, %cst_1, %cst_3 : f32
          %41 = arith.cmpf ogt, %38, %cst_0 : f32
          %42 = arith.select %41, %cst, %40 : f32
          %43 = arith.mulf %33, %42 : f32
          %44 = arith.divf %cst_3, %43 : f32
          %45 = vector.broadcast %42 : f32 to vector<8xf32>
          %46 = arith.mulf %37, %45 : vector<8xf32>
          %47 = vector.broadcast %44 : f32 to vector<8xf32>
          %48 = arith.mulf %46, %47 : vector<8xf32>
          vector.store %48, %reinterpret_cast_18[%36] : memref<?xf32>, vector<8xf32>
        }
      }
    }
    return
  }
  func.func private @main.shape(%arg0: index, %arg1: index) -> index attributes {flowir.shapes_only} {
    return %arg0 : index
  }
  func.func @main(%arg0: memref<?x8xf32>, %arg1: index, %arg2: memref<?x24xf32> {flowir.out_param = 0 : i64}) attributes {flowir.results = ["out-param"], flowir.shape_function = @main.shape, flowir.signature = (tensor<?x8xf32>, index) -> tensor<?x24xf32>} {
    %c0 = arith.constant 0 : index
    %dim = memref.dim %arg0, %c0 : memref<?x8xf32>
    %c0_0 = arith.constant 0 : index
    %dim_1 = memref.dim %arg2, %c0_0 : memref<?x24xf32>
    %c1 = arith.constant 1 : index
    %cst = arith.constant 0x42F0000000000000 : f64
    %cst_2 = arith.constant 2.400000e+01 : f64
    %c0_3 = arith.constant 0 : index
    %0 = arith.index_cast %dim : index to i64
    %1 = arith.sitofp %0 : i64 to f64
    %2 = arith.mulf %1, %cst_2 : f64
    %3 = arith.cmpf ole, %2, %cst : f64
    cf.assert %3, "a tensor would have more than 2^48 elements"
    %4 = memref.get_global @constant_0 : memref<3x8x8xf32>
    %alloc = memref.alloc(%dim) : memref<?x24xf32>
    call @main_dispatch_0(%dim, %arg0, %4, %alloc) : (index, memref<?x8xf32>, memref<3x8x8xf32>, memref<?x24xf32>) -> ()
    %5 = scf.for %arg3 = %c0_3 to %arg1 step %c1 iter_args(%arg4 = %alloc) -> (memref<?x24xf32>) {
      %c0_6 = arith.constant 0 : index
      %dim_7 = memref.dim %arg4, %c0_6 : memref<?x24xf32>
      %alloc_8 = memref.alloc(%dim_7) : memref<?x24xf32>
      func.call @double(%arg4, %alloc_8) : (memref<?x24xf32>, memref<?x24xf32>) -> ()
      memref.dealloc %arg4 : memref<?x24xf32>
      scf.yield %alloc_8 : memref<?x24xf32>
    }
    %c0_4 = arith.constant 0 : index
    %dim_5 = memref.dim %5, %c0_4 : memref<?x24xf32>
    %6 = arith.cmpi eq, %dim_5, %dim_1 : index
    cf.assert %6, "a tensor is reshaped to another number of elements"
    call @main_dispatch_1(%dim_5, %5, %arg2) : (index, memref<?x24xf32>, memref<?x24xf32>) -> ()
    memref.dealloc %5 : memref<?x24xf32>
    %7 = arith.cmpi eq, %dim_5, %dim : index
    cf.assert %7, "shapes do not agree: dimension 0 of operand 1 must equal dimension 0 of operand 0"
    return
  }
}
