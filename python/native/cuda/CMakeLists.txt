flowir_add_library(flowir_cuda session.c)
