// What the launchers of the chunked kernels share.
#pragma once

#include <algorithm>

#include "rwkv7/chunked/segment.cuh"
#include "rwkv7/chunked/slot.cuh"
#include "rwkv7/kernels.cuh"

namespace warpgauge::rwkv7::chunked {

// Calls `body` with the Shape that has this type and configuration, whose size is at most kLargest.
template <int kLargest, class Body>
Status with_shape(DType dtype, Config config, Body body) {
  if constexpr (kLargest > 64) {
    if (config.size < kLargest) return with_shape<kLargest / 2>(dtype, config, body);
  }
  if (dtype == DType::fp16) return body(Shape<__half, kLargest, 2>());
  return config.parts == 1 ? body(Shape<__nv_bfloat16, kLargest, 1>()) : body(Shape<__nv_bfloat16, kLargest, 2>());
}

// Calls `launch_some(first, count)` until all blocks are launched.
template <class Launch>
Status for_each_launch(const TimeSplit& split, int64_t blocks, Launch launch_some) {
  const int64_t at_once = split.in_series() ? split.launch_blocks : blocks;
  Status status;
  for (int64_t first = 0; first < blocks && status.ok(); first += at_once)
    status = launch_some(static_cast<unsigned>(first), std::min(at_once, blocks - first));
  return status;
}

inline const char* kernel_name(const TimeSplit& split, bool relay) {
  if (split.in_series()) return relay ? "relay_series" : "chunked_series";
  if (split.side_by_side()) return relay ? "relay_split" : "chunked_split";
  return relay ? "relay" : "chunked";
}

// Finds each segment's offset and map for the gradient of the state. If it `overlaps`, it runs beside the stream's
// previous kernel.
Status launch_carry(const Rwkv7Backward& args, const Plan& plan, const Boundaries& boundaries, HeadFilter filter,
                    bool overlaps, Stream stream);

// Takes the gradient of wide heads back through every segment, from its true end.
Status launch_tracing(const Rwkv7Backward& args, const Plan& plan, const Boundaries& boundaries, HeadFilter filter,
                      const Traces& traces, Stream stream);

// Turns each segment's offset into its first state, from those of the segments before it.
Status launch_scan(const Rwkv7Inputs& in, const TimeSplit& split, const Boundaries& boundaries, HeadFilter filter,
                   Direction direction, Stream stream);

}  // namespace warpgauge::rwkv7::chunked
