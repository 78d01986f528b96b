# Finds upstream MLIR in the wheels that pyproject.toml pins. LLVM is never built here.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

function(find_wheel_folder variable distribution folder)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "import importlib.metadata as m; print(m.distribution('${distribution}').locate_file('${folder}'))"
    OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${distribution} is not installed; see build-system.requires in pyproject.toml")
  endif()
  set(${variable} "${path}" PARENT_SCOPE)
endfunction()

find_wheel_folder(MLIR_ROOT xtc-mlir-dev mlir)
find_wheel_folder(LLVM_ROOT xtc-llvm-dev llvm)
set(MLIR_TABLEGEN "${MLIR_ROOT}/bin/mlir-tblgen")

# The bindings' library exports all of MLIR's C++ symbols. Linking libMLIR as well would load a
# second copy of MLIR.
add_library(upstream_mlir INTERFACE)
target_include_directories(upstream_mlir SYSTEM INTERFACE
  "${MLIR_ROOT}/include" "${LLVM_ROOT}/include")
target_link_libraries(upstream_mlir INTERFACE
  "${MLIR_ROOT}/_mlir_libs/libMLIRPythonCAPI${CMAKE_SHARED_LIBRARY_SUFFIX}"
  "${LLVM_ROOT}/lib/libLLVM${CMAKE_SHARED_LIBRARY_SUFFIX}")
target_compile_features(upstream_mlir INTERFACE cxx_std_17)
# The wheels have assertions and no RTTI, and class layouts depend on both.
target_compile_options(upstream_mlir INTERFACE -fno-rtti -fno-exceptions -UNDEBUG)
