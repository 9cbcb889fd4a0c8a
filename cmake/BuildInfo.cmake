# Writes OUTPUT from SOURCE_DIR and VERSION, and leaves it untouched if nothing changed.
execute_process(COMMAND git describe --always --dirty --exclude=* WORKING_DIRECTORY "${SOURCE_DIR}"
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(DEFINED ENV{WARPGAUGE_COMMIT})  # For a copy of the sources that has no repository.
  set(commit "$ENV{WARPGAUGE_COMMIT}")
elseif(NOT commit)
  set(commit unknown)
endif()

set(kernels "${SOURCE_DIR}/kernels")
file(GLOB headers "${kernels}/include/warpgauge/*.h")
set(hashes "")
foreach(header IN LISTS headers)
  get_filename_component(family "${header}" NAME_WE)
  file(GLOB_RECURSE sources "${kernels}/common/*" "${kernels}/${family}/*" "${kernels}/baselines/${family}_*")
  if(family MATCHES "^(topk|router)$")
    file(GLOB borrowed "${kernels}/select/*")
    list(APPEND sources ${borrowed})
  endif()
  list(APPEND sources "${header}")
  set(digests "")
  foreach(source IN LISTS sources)
    file(SHA256 "${source}" digest)
    string(APPEND digests "${digest}")
  endforeach()
  string(SHA256 digest "${digests}")
  string(SUBSTRING "${digest}" 0 12 digest)
  string(APPEND hashes "  if (family == \"${family}\") return \"${digest}\";\n")
endforeach()

file(CONFIGURE OUTPUT "${OUTPUT}" @ONLY CONTENT [[
#include "build_info.h"
const char* warpgauge::version() { return "@VERSION@"; }
const char* warpgauge::commit() { return "@commit@"; }
std::string warpgauge::source_hash(const std::string& family) {
@hashes@  return "";
}
]])
