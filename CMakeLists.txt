cmake_minimum_required(VERSION 3.21)
project(flowir LANGUAGES C CXX)

include(cmake/UpstreamMLIR.cmake)
include(cmake/FlowIR.cmake)

set(FLOWIR_PARTS "" CACHE STRING "Folders to build, such as dialects/flow. Empty means all.")
if(NOT FLOWIR_PARTS)
  file(GLOB lists CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
    dialects/*/CMakeLists.txt python/native/*/CMakeLists.txt)
  list(TRANSFORM lists REPLACE "/CMakeLists.txt$" "" OUTPUT_VARIABLE FLOWIR_PARTS)
endif()
foreach(part IN LISTS FLOWIR_PARTS)
  add_subdirectory(${part})
endforeach()

if(SKBUILD_STATE STREQUAL "editable")
  file(WRITE "${PROJECT_BINARY_DIR}/flowir.pth" "${PROJECT_SOURCE_DIR}/python\n")
  install(FILES "${PROJECT_BINARY_DIR}/flowir.pth" DESTINATION .)
endif()
