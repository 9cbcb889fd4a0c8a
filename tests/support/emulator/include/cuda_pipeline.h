// Asynchronous copies, which here are done at once.
#pragma once

#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % bytes != 0) std::abort();
  std::memcpy(to, from, bytes);
}
inline void __pipeline_commit() {}
inline void __pipeline_wait_prior(int /*pending*/) {}
// NOLINTEND(bugprone-reserved-identifier)
