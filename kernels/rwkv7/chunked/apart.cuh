// Functions beside the usual path. Inlined, one would take that path's registers, and so would a call from within its
// loop.
#pragma once

#include "rwkv7/chunked/tiles.cuh"

#define WARPGAUGE_APART __device__ __attribute__((noinline))

namespace warpgauge::rwkv7::chunked {

// Such a function reaches a kernel's arguments only as slowly as global memory, so it is given a copy in shared memory.
// The whole block calls this, and may use the copy after its next barrier.
template <class Arguments>
__device__ const Arguments& shared_copy(const Arguments& arguments) {
  static_assert(sizeof(Arguments) % 8 == 0 && sizeof(Arguments) <= kSharedArguments - 64);
  __shared__ uint64_t words[sizeof(Arguments) / 8];
  // Each warp takes a line of the constant cache, so that their misses overlap.
  constexpr unsigned kLine = 8;
#pragma unroll 1
  for (unsigned at = warp_id() * kLine + lane_id(); at < sizeof(Arguments) / 8 && lane_id() < kLine;
       at += blockDim.x / kWarp * kLine)
    words[at] = reinterpret_cast<const uint64_t*>(&arguments)[at];
  return *reinterpret_cast<const Arguments*>(words);
}

// The same for a value that every thread has worked out.
template <class Value>
__device__ const Value& shared_value(const Value& value) {
  __shared__ uint64_t words[sizeof(Value) / 8];
  static_assert(sizeof words == sizeof value && sizeof value <= 64);
  if (threadIdx.x == 0) memcpy(words, &value, sizeof value);
  return *reinterpret_cast<const Value*>(words);
}

}  // namespace warpgauge::rwkv7::chunked
