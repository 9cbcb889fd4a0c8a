add_library(warpgauge_kernels STATIC
  common/device.cpp common/queries.cu
  router/backward.cu router/blocks.cu router/forward.cu router/plan.cpp
  rwkv7/chunked/backward.cu rwkv7/chunked/carry.cu rwkv7/chunked/forward.cu rwkv7/chunked/scan.cu
  rwkv7/decode.cu rwkv7/few_tokens.cu rwkv7/plan.cpp
  rwkv7/recurrent/backward.cu rwkv7/recurrent/forward.cu rwkv7/recurrent/sweeps.cu rwkv7/rwkv7.cu
  softmax/plan.cpp softmax/softmax.cu
  sse/backward.cu sse/forward.cu sse/plan.cpp
  topk/backward.cu topk/counting_sort.cu topk/forward.cu topk/plan.cpp topk/routing.cu
)
add_library(warpgauge::kernels ALIAS warpgauge_kernels)
set_target_properties(warpgauge_kernels PROPERTIES EXPORT_NAME kernels POSITION_INDEPENDENT_CODE ON)
target_include_directories(warpgauge_kernels PRIVATE .
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(warpgauge_kernels PUBLIC CUDA::cudart_static)
target_compile_options(warpgauge_kernels PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
target_compile_features(warpgauge_kernels INTERFACE cxx_std_17)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_LIBRARY_ROOT}/lib)
if(WARPGAUGE_NCCL AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  add_library(warpgauge_nccl STATIC topk/all_gather.cu)
  add_library(warpgauge::nccl ALIAS warpgauge_nccl)
  set_target_properties(warpgauge_nccl PROPERTIES EXPORT_NAME nccl POSITION_INDEPENDENT_CODE ON)
  target_include_directories(warpgauge_nccl PRIVATE . PUBLIC $<BUILD_INTERFACE:${NCCL_INCLUDE_DIR}>)
  target_link_libraries(warpgauge_nccl PUBLIC warpgauge_kernels ${NCCL_LIBRARY})
endif()

if(WARPGAUGE_PROGRAM)
  file(GLOB baselines CONFIGURE_DEPENDS baselines/*.cu)
  add_library(warpgauge_baselines STATIC ${baselines})
  target_include_directories(warpgauge_baselines PUBLIC .)
  target_link_libraries(warpgauge_baselines PUBLIC warpgauge::kernels CUDA::cublas)
endif()
