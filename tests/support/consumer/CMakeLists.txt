cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(WARPGAUGE_URL)
  include(FetchContent)
  FetchContent_Declare(warpgauge GIT_REPOSITORY ${WARPGAUGE_URL} GIT_TAG main)
  FetchContent_MakeAvailable(warpgauge)
else()
  find_package(warpgauge REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE warpgauge::kernels)
