flowir_add_library(flowir_hex hex.c)
target_compile_options(flowir_hex PRIVATE -O3)
