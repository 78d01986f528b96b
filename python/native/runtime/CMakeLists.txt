set(sources blocks.c call.c checking.c pages.c pool.c support.c)
flowir_add_library(flowir_runtime ${sources} python.c)
# The pool's threads outlive any handle to the library.
target_link_options(flowir_runtime PRIVATE -Wl,-z,nodelete)
# `flowir-compile --emit=library` compiles the runtime into each library.
flowir_add_files(FILES ${sources} internal.h library.h library_state.h runtime.h)

flowir_add_library(flowir_peak peak.c)
target_compile_options(flowir_peak PRIVATE -ffp-contract=fast)
