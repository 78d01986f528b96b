file(GLOB sources CONFIGURE_DEPENDS *.cpp)
flowir_add_library(flowir_simulator ${sources})
target_compile_features(flowir_simulator PRIVATE cxx_std_20)
# Instructions choose their rounding mode, and say for themselves when they fuse.
target_compile_options(flowir_simulator PRIVATE -frounding-math -ffp-contract=off -fvisibility=hidden)
