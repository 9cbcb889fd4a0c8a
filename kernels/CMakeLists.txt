add_library(warpgauge_kernels STATIC
  common/device.cu
  softmax/softmax.cu
)
add_library(warpgauge::kernels ALIAS warpgauge_kernels)
set_target_properties(warpgauge_kernels PROPERTIES EXPORT_NAME kernels POSITION_INDEPENDENT_CODE ON)
target_include_directories(warpgauge_kernels PRIVATE .
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(warpgauge_kernels PUBLIC CUDA::cudart_static)

if(WARPGAUGE_PROGRAM)
  file(GLOB baselines CONFIGURE_DEPENDS baselines/*.cu)
  add_library(warpgauge_baselines STATIC ${baselines})
  target_include_directories(warpgauge_baselines PUBLIC .)
  target_link_libraries(warpgauge_baselines PUBLIC warpgauge::kernels CUDA::cublas)
endif()
