find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB unit_tests CONFIGURE_DEPENDS harness/*.cpp plans/*.cpp)
if(NOT WARPGAUGE_HAS_CUDA)
  list(FILTER unit_tests EXCLUDE REGEX "/plans/[^/]*$")
endif()
add_executable(unit_tests ${unit_tests})
target_compile_options(unit_tests PRIVATE -O0)
target_precompile_headers(unit_tests PRIVATE <gtest/gtest.h> <filesystem> <random> <fmt/format.h>)
target_link_libraries(unit_tests PRIVATE warpgauge_operators GTest::gtest_main)
# Linking these, which the program binds late, shows that no symbol is missing.
target_link_options(unit_tests PRIVATE LINKER:--no-as-needed)
target_link_libraries(unit_tests PRIVATE $<TARGET_NAME_IF_EXISTS:CUDA::cublas> $<TARGET_NAME_IF_EXISTS:CUDA::cublasLt>
                      $<TARGET_NAME_IF_EXISTS:warpgauge::nccl>)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

if(WARPGAUGE_HAS_CUDA)
  add_subdirectory(support/emulator emulator)
endif()

function(add_plugin name source)
  add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE warpgauge_plugin_api ${ARGN})
endfunction()

if(TARGET warpgauge_plugin_api)
  add_plugin(cpu_faults support/plugins/cpu_faults.cpp)
  add_plugin(scaled support/plugins/scaled.cpp)
  if(WARPGAUGE_HAS_CUDA)
    add_plugin(gpu_faults support/plugins/gpu_faults.cu warpgauge::kernels)
    add_plugin(gpu_shortcuts support/plugins/gpu_shortcuts.cu)
    add_plugin(mine ../examples/plugin.cu)
  endif()
endif()

find_program(WARPGAUGE_TEST_PYTHON python3 DOC "A Python with pytest and h5py")
file(GLOB cli_tests CONFIGURE_DEPENDS cli/test_*.py gpu/test_*.py)
foreach(file IN LISTS cli_tests)
  get_filename_component(name ${file} NAME_WE)
  add_test(NAME cli.${name} COMMAND ${WARPGAUGE_TEST_PYTHON} -B -m pytest -q -rs -p no:cacheprovider ${file})
  # CTest shows a file as skipped if none of its tests could run.
  set_tests_properties(cli.${name} PROPERTIES ENVIRONMENT WARPGAUGE_BUILD=${PROJECT_BINARY_DIR}
                                              SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
endforeach()

# The PyTorch package on the emulator, if the tests' Python has PyTorch.
if(TARGET emulated_native)
  execute_process(COMMAND ${WARPGAUGE_TEST_PYTHON} -c "import torch" RESULT_VARIABLE lacks_torch ERROR_QUIET)
  file(GLOB python_tests CONFIGURE_DEPENDS torch/test_*.py)
  foreach(file IN LISTS python_tests)
    get_filename_component(name ${file} NAME_WE)
    add_test(NAME torch.${name} COMMAND ${WARPGAUGE_TEST_PYTHON} -B -m pytest -q -rs -p no:cacheprovider ${file})
    set_tests_properties(torch.${name} PROPERTIES ENVIRONMENT WARPGAUGE_EMULATED=${PROJECT_BINARY_DIR} DISABLED ${lacks_torch}
                                                   SKIP_REGULAR_EXPRESSION "(^|\n)[0-9]+ skipped")
  endforeach()
endif()
