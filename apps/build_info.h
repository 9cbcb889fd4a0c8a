// Defined in a file that cmake/BuildInfo.cmake writes on every build.
#pragma once

#include <string>

namespace warpgauge {

const char* version();
const char* commit();
// A hash of the family's kernel sources, baselines included.
std::string source_hash(const std::string& family);

}  // namespace warpgauge
