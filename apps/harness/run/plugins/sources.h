// The two kinds of plug-in, and what they share.
#pragma once

#include "harness/run/plugins.h"

namespace warpgauge::harness {

void load_library(Operators& operators, const std::string& path);
// Together, since one file may implement another's operator.
void load_python_files(Operators& operators, const Sources& sources, const PythonHost& host);

// Refuses a name that is taken or is not a plain word.
void add_implementation(Operator& op, Implementation implementation);
std::string hash_of_file(const std::string& path);

}  // namespace warpgauge::harness
