# Sets WARPGAUGE_HAS_CUDA, and enables CUDA for this machine's GPUs, or else sm_90.
set(WARPGAUGE_HAS_CUDA OFF)
if(NOT WARPGAUGE_CUDA)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(WARPGAUGE_NVCC nvcc PATHS /usr/local/cuda/bin)
  if(NOT WARPGAUGE_NVCC)
    message(STATUS "nvcc was not found: the GPU code is skipped, and only the reference will run")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER "${WARPGAUGE_NVCC}")
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  include(${CMAKE_CURRENT_LIST_DIR}/Architectures.cmake)
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPU architectures, 80 or later")
endif()

enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED GLOBAL)
set(CMAKE_CUDA_STANDARD 20)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Debian 12's CMake does not know nvcc's flag for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(WARPGAUGE_HAS_CUDA ON)
