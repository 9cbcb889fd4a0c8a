// A process has one library of each name, and PyTorch needs the very cuBLAS and NCCL that it came with. So the program
// is not linked against them: their symbols are bound on first use, by when a plug-in has imported its own.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>
#include <string>

namespace warpgauge::harness {

// `path` is where the build found it, and ends in its soname.
inline void open_late(const std::filesystem::path& path) {
  for (const std::filesystem::path& name : {path.filename(), path}) {
    if (dlopen(name.c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr) return;
  }
  throw std::runtime_error(std::string("cannot load ") + dlerror());
}

}  // namespace warpgauge::harness
