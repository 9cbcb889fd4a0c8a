include(CMakeFindDependencyMacro)
find_dependency(CUDAToolkit)
include("${CMAKE_CURRENT_LIST_DIR}/warpgauge-kernels.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/warpgauge-nccl.cmake" OPTIONAL)
