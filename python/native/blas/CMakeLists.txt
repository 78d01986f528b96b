flowir_add_library(flowir_blas gemm.c)
