# The program and the Python module with these kernels compiled for the CPU. The baselines that need cuBLAS or CUB cannot run.
set(kernels ${PROJECT_SOURCE_DIR}/kernels)
file(GLOB emulated CONFIGURE_DEPENDS ${kernels}/router/*.cu ${kernels}/softmax/*.cu ${kernels}/sse/*.cu ${kernels}/topk/*.cu
     ${kernels}/rwkv7/*.cu ${kernels}/rwkv7/*/*.cu ${kernels}/select/*.cu
     ${kernels}/baselines/router_naive.cu ${kernels}/baselines/sse_naive.cu
     ${kernels}/baselines/topk_naive.cu ${kernels}/baselines/rwkv7_naive.cu ${kernels}/baselines/softmax_naive.cu)
list(FILTER emulated EXCLUDE REGEX "/all_gather\\.cu$")
set_source_files_properties(${emulated} PROPERTIES LANGUAGE CXX)
add_library(emulated_kernels OBJECT ${emulated})
target_include_directories(emulated_kernels PRIVATE include ${kernels})
target_link_libraries(emulated_kernels PRIVATE warpgauge::kernels)
# A misaligned access faults on a GPU, so it must here. Warnings are nvcc's business.
target_compile_options(emulated_kernels PRIVATE -include intrinsics.h -O1 -w -fno-strict-aliasing
                       -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error)

add_library(emulator OBJECT machine.cpp runtime.cpp)
target_include_directories(emulator PRIVATE ${kernels})
# Fortified longjmp refuses to change stacks.
target_compile_options(emulator PRIVATE -U_FORTIFY_SOURCE -fcf-protection=none)
target_link_libraries(emulator PUBLIC warpgauge::kernels)
foreach(call Malloc Free Memcpy MemsetAsync)
  target_link_options(emulator INTERFACE LINKER:--wrap=cuda${call})
endforeach()
foreach(call DeviceSynchronize GetDeviceCount StreamCreateWithFlags StreamWaitEvent EventCreateWithFlags EventRecord)
  target_link_options(emulator INTERFACE LINKER:--wrap=cuda${call},--defsym=__wrap_cuda${call}=emulator_succeeds)
endforeach()
set_target_properties(emulator emulated_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)

add_program(warpgauge-emulated ${CMAKE_CURRENT_BINARY_DIR} emulator emulated_kernels)
target_sources(warpgauge-emulated_library PRIVATE backend.cpp)

if(WARPGAUGE_PYTHON)
  nanobind_add_module(emulated_native ${PROJECT_SOURCE_DIR}/apps/python/native.cpp)
  set_target_properties(emulated_native PROPERTIES OUTPUT_NAME _native)
  target_include_directories(emulated_native PRIVATE ${PROJECT_SOURCE_DIR}/apps)
  target_link_libraries(emulated_native PRIVATE emulator emulated_kernels)
endif()
