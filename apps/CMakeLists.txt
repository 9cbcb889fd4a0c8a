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
list(FILTER cli EXCLUDE REGEX "/main\\.cpp$")
if(WARPGAUGE_HAS_CUDA)
  list(FILTER harness EXCLUDE REGEX "/no_gpu\\.cpp$")
  list(APPEND harness harness/device/gpu_backend.cu)
else()
  list(FILTER harness EXCLUDE REGEX "/products_gpu\\.cpp$")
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

add_library(warpgauge_harness STATIC ${harness})
target_include_directories(warpgauge_harness PUBLIC .)
target_link_libraries(warpgauge_harness PUBLIC fmt::fmt Threads::Threads
                      PRIVATE benchmark::benchmark HDF5::HDF5 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS}
                              $<TARGET_NAME_IF_EXISTS:warpgauge_plugin_api>)

add_library(warpgauge_operators STATIC ${operators} ${build_info})
add_dependencies(warpgauge_operators warpgauge_build_info)
target_link_libraries(warpgauge_operators PUBLIC warpgauge_harness warpgauge_reference)

add_library(warpgauge_cli OBJECT ${cli})
target_link_libraries(warpgauge_cli PUBLIC warpgauge_operators PRIVATE CLI11::CLI11)
target_compile_options(warpgauge_cli PRIVATE -O0)  # CLI11 is large, and runs once.

# Parsing these takes the compiler longer than most of our files do.
set(headers algorithm filesystem functional map random set sstream fmt/ranges.h)
list(TRANSFORM headers REPLACE "(.+)" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")
target_precompile_headers(warpgauge_harness PRIVATE ${headers})
target_precompile_headers(warpgauge_cli PRIVATE ${headers})
target_precompile_headers(warpgauge_operators PRIVATE ${headers} <Eigen/Core>)
set_target_properties(warpgauge_harness warpgauge_operators warpgauge_cli warpgauge_reference PROPERTIES
                      POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# cuBLAS and NCCL are bound at run time: see harness/device/late_libraries.h.
if(WARPGAUGE_HAS_CUDA)
  target_link_libraries(warpgauge_harness PUBLIC CUDA::cudart_static)
  target_link_libraries(warpgauge_operators PUBLIC warpgauge_baselines)
  target_compile_definitions(warpgauge_harness PRIVATE WARPGAUGE_CUBLAS="${CUDA_cublas_LIBRARY}.${CUDAToolkit_VERSION_MAJOR}")
  target_compile_definitions(warpgauge_operators PRIVATE WARPGAUGE_WITH_CUDA)
endif()
if(TARGET warpgauge_nccl)
  target_sources(warpgauge_operators PRIVATE $<TARGET_OBJECTS:warpgauge_nccl>)
  target_include_directories(warpgauge_operators PRIVATE ${NCCL_INCLUDE_DIR})
  target_compile_definitions(warpgauge_operators PRIVATE WARPGAUGE_NCCL="${NCCL_LIBRARY}.2")
endif()

# Makes the command `name` in `folder`, and the library that it loads, from the verbs and these further libraries.
function(add_program name folder)
  file(MAKE_DIRECTORY ${folder}/libexec/warpgauge)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/apps/python/warpgauge/plugin ${folder}/libexec/warpgauge/plugin SYMBOLIC)
  add_library(${name}_library MODULE $<TARGET_OBJECTS:warpgauge_cli>)
  target_link_libraries(${name}_library PRIVATE ${ARGN} warpgauge_operators)
  target_link_options(${name}_library PRIVATE LINKER:-z,lazy,--exclude-libs,ALL)
  set_target_properties(${name}_library PROPERTIES OUTPUT_NAME ${name} INSTALL_RPATH_USE_LINK_PATH ON
                        LIBRARY_OUTPUT_DIRECTORY ${folder}/libexec/warpgauge)
  add_executable(${name} ${PROJECT_SOURCE_DIR}/apps/cli/main.cpp)
  add_dependencies(${name} ${name}_library)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/apps)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  target_compile_definitions(${name} PRIVATE WARPGAUGE_LIBRARY="warpgauge/lib${name}.so")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
endfunction()

add_program(warpgauge ${PROJECT_BINARY_DIR})
