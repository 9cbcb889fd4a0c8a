// A comparison and an addition under its predicate. From C++ the compiler makes a third instruction of them.
#pragma once

#include <cstdint>

namespace warpgauge::select {

__device__ inline void add_if_below(uint32_t& sum, uint32_t amount, uint32_t value, uint32_t limit) {
  asm("{ .reg .pred p; setp.lt.u32 p, %2, %3; @p add.u32 %0, %0, %1; }"
      : "+r"(sum)
      : "r"(amount), "r"(value), "r"(limit));
}

__device__ inline void add_if_below(uint32_t& sum, uint32_t amount, int value, int limit) {
  asm("{ .reg .pred p; setp.lt.s32 p, %2, %3; @p add.u32 %0, %0, %1; }"
      : "+r"(sum)
      : "r"(amount), "r"(value), "r"(limit));
}

__device__ inline void add_if_below(uint32_t& sum, uint32_t amount, uint64_t value, uint64_t limit) {
  asm("{ .reg .pred p; setp.lt.u64 p, %2, %3; @p add.u32 %0, %0, %1; }"
      : "+r"(sum)
      : "r"(amount), "l"(value), "l"(limit));
}

}  // namespace warpgauge::select
