add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O2>)  # Builds faster, and nothing here is timed.

find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)

set(build_info ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
add_custom_target(warpgauge_build_info BYPRODUCTS ${build_info} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${build_info}
          -P ${PROJECT_SOURCE_DIR}/cmake/BuildInfo.cmake)

file(GLOB_RECURSE harness CONFIGURE_DEPENDS harness/*.cpp)
file(GLOB_RECURSE operators CONFIGURE_DEPENDS operators/*.cpp)
file(GLOB cli CONFIGURE_DEPENDS cli/*.cpp)
if(WARPGAUGE_HAS_CUDA)
  list(FILTER harness EXCLUDE REGEX "/no_gpu\\.cpp$")
  list(APPEND harness harness/device/gpu_backend.cu)
else()
  list(FILTER operators EXCLUDE REGEX "_gpu\\.cpp$")
endif()

find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(DLPACK_INCLUDE_DIR)
  list(FILTER harness EXCLUDE REGEX "/no_libraries\\.cpp$")
  add_library(warpgauge_plugin_api INTERFACE)
  target_include_directories(warpgauge_plugin_api INTERFACE plugin ${DLPACK_INCLUDE_DIR})
else()
  message(STATUS "dlpack/dlpack.h was not found: --plugin takes only Python files")
  list(FILTER harness EXCLUDE REGEX "/libraries\\.cpp$")
endif()

include(${PROJECT_SOURCE_DIR}/cmake/EmbedPython.cmake)
file(GLOB python_modules CONFIGURE_DEPENDS python/plugin_host/*.py python/warpgauge/plugin.py)
embed_python(${CMAKE_CURRENT_BINARY_DIR}/python_sources.cpp ${python_modules})

add_library(warpgauge_harness STATIC ${harness} ${CMAKE_CURRENT_BINARY_DIR}/python_sources.cpp)
target_link_libraries(warpgauge_harness PRIVATE $<TARGET_NAME_IF_EXISTS:warpgauge_plugin_api>)
target_include_directories(warpgauge_harness PUBLIC .)
target_link_libraries(warpgauge_harness PUBLIC fmt::fmt Threads::Threads
                      PRIVATE benchmark::benchmark HDF5::HDF5 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_library(warpgauge_operators STATIC ${operators} ${build_info})
add_dependencies(warpgauge_operators warpgauge_build_info)
target_link_libraries(warpgauge_operators PUBLIC warpgauge_harness warpgauge_reference)

if(WARPGAUGE_HAS_CUDA)
  target_link_libraries(warpgauge_harness PUBLIC CUDA::cudart_static CUDA::cublas)
  target_link_libraries(warpgauge_operators PUBLIC warpgauge_baselines)
  target_compile_definitions(warpgauge_operators PRIVATE WARPGAUGE_WITH_CUDA)
endif()

if(TARGET warpgauge::nccl)
  target_link_libraries(warpgauge_operators PRIVATE warpgauge::nccl)
  target_compile_definitions(warpgauge_operators PRIVATE WARPGAUGE_WITH_NCCL)
endif()

add_library(warpgauge_cli OBJECT ${cli})
target_link_libraries(warpgauge_cli PUBLIC warpgauge_operators PRIVATE CLI11::CLI11)
add_executable(warpgauge)
target_link_libraries(warpgauge PRIVATE warpgauge_cli)
set_target_properties(warpgauge PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH_USE_LINK_PATH ON)
