file(GLOB sources CONFIGURE_DEPENDS *.cpp)
flowir_add_mlir_library(flowir_bridge ${sources})

# The bindings leave out the driver of mlir-opt. Its archives come after the shared libraries, so
# only what those lack is taken from them.
set(archives MLIROptLib MLIRObservers MLIRDebug MLIRPluginsLib MLIRRemarkStreamer MLIRPass
  MLIRSupport MLIRIR)
list(TRANSFORM archives REPLACE "(.+)" "${MLIR_ROOT}/lib/lib\\1.a")
get_target_property(shared upstream_mlir INTERFACE_LINK_LIBRARIES)
target_link_libraries(flowir_bridge PRIVATE ${shared} ${archives} ${archives})

# Passes call these queries in their inner loops.
set_source_files_properties(IR.cpp PROPERTIES COMPILE_OPTIONS -O2)
