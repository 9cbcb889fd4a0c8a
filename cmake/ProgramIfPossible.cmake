# Turns WARPGAUGE_PROGRAM off if a library is missing. A wheel then has a command that names what to install.
set(libraries benchmark CLI11 Eigen3 fmt HDF5 nlohmann_json)
set(packages libbenchmark-dev libcli11-dev libeigen3-dev libfmt-dev libhdf5-dev nlohmann-json3-dev)
set(missing "")
foreach(library package IN ZIP_LISTS libraries packages)
  find_package(${library} QUIET)
  if(NOT ${library}_FOUND)
    string(APPEND missing " ${package}")
  endif()
endforeach()

if(missing)
  set(WARPGAUGE_PROGRAM OFF)
  set(WARPGAUGE_TESTS OFF)
  message(WARNING "The command-line program is left out. On Debian and Ubuntu it needs:${missing}")
  if(SKBUILD)
    file(CONFIGURE OUTPUT missing/warpgauge @ONLY CONTENT [[
#!/bin/sh
echo "error: the warpgauge program was not built, as libraries were missing. On Debian and Ubuntu:" >&2
echo "  apt install@missing@" >&2
echo "Then run pip install again, with --force-reinstall --no-deps --no-cache-dir." >&2
exit 2
]])
    install(PROGRAMS ${PROJECT_BINARY_DIR}/missing/warpgauge DESTINATION ${SKBUILD_SCRIPTS_DIR})
  endif()
endif()
