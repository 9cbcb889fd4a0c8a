// What the launchers of the chunked kernels share.
#pragma once

#include "rwkv7/chunked/segment.cuh"
#include "rwkv7/chunked/slot.cuh"
#include "rwkv7/kernels.cuh"

namespace warpgauge::rwkv7::chunked {

// Calls `body` with the Shape that has this configuration.
template <class Body>
Status with_shape(Config config, Body body) {
  if (config.parts == 1)
    return config.size == 64 ? body(Shape<__nv_bfloat16, 64>()) : body(Shape<__nv_bfloat16, 128>());
  return config.size == 64 ? body(Shape<__half, 64>()) : body(Shape<__half, 128>());
}

// Finds each segment's offset and map for the gradient of the state. If it `overlaps`, it runs beside the stream's
// previous kernel.
Status launch_carry(const Rwkv7Backward& args, const Plan& plan, const Boundaries& boundaries, bool overlaps,
                    Stream stream);

enum class Direction { forwards, backwards };

// Turns each segment's offset into its first state, from those of the segments before it.
Status launch_scan(const Rwkv7Inputs& in, const TimeSplit& split, const Boundaries& boundaries, Direction direction,
                   Stream stream);

}  // namespace warpgauge::rwkv7::chunked
