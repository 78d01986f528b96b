# The functions that the folders under dialects/ and python/native/ are built with.

if(SKBUILD_STATE AND NOT SKBUILD_STATE STREQUAL "editable")
  set(FLOWIR_PACKAGE_DIR flowir)
else()
  set(FLOWIR_PACKAGE_DIR "${PROJECT_SOURCE_DIR}/python/flowir")
endif()

# No path of the build environment may reach a library: pip deletes that environment.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
find_package(Threads REQUIRED)

function(_flowir_shared_library name)
  add_library(${name} SHARED ${ARGN})
  install(TARGETS ${name} LIBRARY DESTINATION "${FLOWIR_PACKAGE_DIR}/_native")
endfunction()

# flowir_add_library(NAME sources...): a library without MLIR, for flowir.support.native.
function(flowir_add_library name)
  _flowir_shared_library(${name} ${ARGN})
  target_compile_options(${name} PRIVATE -O2 -Wall)
  target_link_libraries(${name} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
endfunction()

# flowir_add_files(FILES files...): headers and the like, placed beside the libraries.
function(flowir_add_files)
  install(${ARGN} DESTINATION "${FLOWIR_PACKAGE_DIR}/_native")
endfunction()

# flowir_add_mlir_library(NAME sources...): C++ that runs inside the bindings' copy of MLIR.
function(flowir_add_mlir_library name)
  _flowir_shared_library(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE upstream_mlir)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/python/native/bridge")
  # This code only glues upstream's together. Optimizing it would double the time of an install.
  target_compile_options(${name} PRIVATE -O0 -fvisibility-inlines-hidden)
  if(APPLE)
    set(site "@loader_path/../..")
  else()
    set(site "$ORIGIN/../..")
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${name} PROPERTIES INSTALL_RPATH "${site}/mlir/_mlir_libs;${site}/llvm/lib")
endfunction()

function(_flowir_tablegen td output)
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${MLIR_TABLEGEN}" ${ARGN} "${td}" -o "${output}" -d "${output}.d"
      -I "${CMAKE_CURRENT_SOURCE_DIR}" -I "${PROJECT_SOURCE_DIR}/dialects" -I "${MLIR_ROOT}/include"
    DEPENDS "${td}"
    DEPFILE "${output}.d"
    VERBATIM)
  set(generated ${generated} "${output}" PARENT_SCOPE)
endfunction()

# flowir_add_dialect(NAME TD file SOURCES sources...)
#
# From the .td file come NAME/{Dialect,Ops,Types,Attrs,Enums}.{h,cpp}.inc for the sources to
# include, the Python op classes, and the text of the reference page.
function(flowir_add_dialect name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TD" "SOURCES")
  set(td "${CMAKE_CURRENT_SOURCE_DIR}/${arg_TD}")
  set(out "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  file(MAKE_DIRECTORY "${out}")
  set(generated "")
  set(extensions h cpp)
  set(kinds decls defs)
  foreach(extension kind IN ZIP_LISTS extensions kinds)
    set(inc ${extension}.inc)
    _flowir_tablegen("${td}" "${out}/Dialect.${inc}" -gen-dialect-${kind} -dialect=${name})
    _flowir_tablegen("${td}" "${out}/Ops.${inc}" -gen-op-${kind})
    _flowir_tablegen("${td}" "${out}/Types.${inc}" -gen-typedef-${kind} -typedefs-dialect=${name})
    _flowir_tablegen("${td}" "${out}/Attrs.${inc}" -gen-attrdef-${kind} -attrdefs-dialect=${name})
    _flowir_tablegen("${td}" "${out}/Enums.${inc}" -gen-enum-${kind})
  endforeach()
  _flowir_tablegen("${td}" "${out}/_${name}_ops_gen.py"
    -gen-python-op-bindings -bind-dialect=${name})
  _flowir_tablegen("${td}" "${out}/${name}.md" -gen-dialect-doc -dialect=${name})

  flowir_add_mlir_library(flowir_dialect_${name} ${arg_SOURCES} ${generated})
  target_include_directories(flowir_dialect_${name} PRIVATE
    "${CMAKE_CURRENT_BINARY_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/dialects")
  install(FILES "${out}/_${name}_ops_gen.py" DESTINATION "${FLOWIR_PACKAGE_DIR}/dialects")
  flowir_add_files(FILES "${out}/${name}.md")
endfunction()
