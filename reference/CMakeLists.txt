find_package(Eigen3 REQUIRED NO_MODULE)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warpgauge_reference STATIC ${sources})
target_include_directories(warpgauge_reference PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(warpgauge_reference PUBLIC Eigen3::Eigen)
