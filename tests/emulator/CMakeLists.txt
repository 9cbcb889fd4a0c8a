# The program with these kernels compiled for the CPU. The others come from the real libraries, and cannot run.
set(kernels ${PROJECT_SOURCE_DIR}/kernels)
file(GLOB emulated CONFIGURE_DEPENDS ${kernels}/router/*.cu ${kernels}/softmax/*.cu ${kernels}/sse/*.cu ${kernels}/topk/*.cu
     ${kernels}/rwkv7/recurrent_backward.cu ${kernels}/baselines/router_naive.cu ${kernels}/baselines/sse_naive.cu
     ${kernels}/baselines/topk_naive.cu)
list(FILTER emulated EXCLUDE REGEX "/all_gather\\.cu$")
set_source_files_properties(${emulated} PROPERTIES LANGUAGE CXX)
add_library(emulated_kernels OBJECT ${emulated})
target_include_directories(emulated_kernels PRIVATE include ${kernels})
target_link_libraries(emulated_kernels PRIVATE warpgauge::kernels)
# A misaligned access faults on a GPU, so it must here. Warnings are nvcc's business.
target_compile_options(emulated_kernels PRIVATE -include intrinsics.h -O1 -w -fno-strict-aliasing
                       -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error)

add_executable(warpgauge-emulated machine.cpp runtime.cpp)
# Fortified longjmp refuses to change stacks.
target_compile_options(warpgauge-emulated PRIVATE -U_FORTIFY_SOURCE -fcf-protection=none)
target_link_libraries(warpgauge-emulated PRIVATE emulated_kernels warpgauge_cli)
foreach(call Malloc Free Memcpy MemsetAsync)
  target_link_options(warpgauge-emulated PRIVATE LINKER:--wrap=cuda${call})
endforeach()
foreach(call DeviceSynchronize GetDeviceCount StreamCreateWithFlags StreamWaitEvent EventCreateWithFlags EventRecord)
  target_link_options(warpgauge-emulated PRIVATE LINKER:--wrap=cuda${call},--defsym=__wrap_cuda${call}=emulator_succeeds)
endforeach()
