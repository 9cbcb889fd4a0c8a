# Writes `output`, a C++ file with the text of these Python modules.
function(embed_python output)
  set(cases "")
  foreach(path IN LISTS ARGN)
    get_filename_component(module ${path} NAME_WE)
    file(READ ${path} text)
    string(APPEND cases "  if (module == \"${module}\") return R\"python(${text})python\";\n")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [[
#include <stdexcept>
#include <string>
namespace warpgauge::harness::python {
const char* source_of(const std::string& module) {
@cases@  throw std::logic_error("the program carries no module " + module);
}
}
]])
endfunction()
