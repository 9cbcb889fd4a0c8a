// The router as a kernel of its own, and the definition of single elements of the gradients.
#pragma once

#include <array>

#include "baselines/support.cuh"
#include "sse/shared.cuh"

namespace warpgauge::baselines {

template <class T>
__global__ void route_kernel(int64_t threads, SseForward p) {
  const int64_t token = item_id() / kWarp;
  if (item_id() < threads) sse::Router<T, kSseMostPartitions / kWarp>(p, token).write(p, token);
}

// One of q, k, v and g, or of their gradients, with what weights it.
struct Branch {
  const void* from;
  void* to;
  int64_t width;
  const int32_t* mask;
  const void* probabilities;  // Null for v and g.

  template <class T>
  __device__ float weight(const SseShape& shape, int64_t row) const {
    return probabilities == nullptr ? 1.0F : sse::load_router<T>(shape, probabilities, row);
  }

  template <class T>
  __device__ float sum_over_partitions(const SseShape& shape, int64_t token, int64_t col) const {
    float sum = 0;
    for (int64_t row = token * shape.partitions; row < (token + 1) * shape.partitions; ++row) {
      if (mask[row] != 0) sum += weight<T>(shape, row) * float(static_cast<const T*>(from)[row * width + col]);
    }
    return sum;
  }
};

inline std::array<Branch, 4> branches(const SseForward& p) {
  const int64_t keys = sse::key_width(p.shape);
  return {{{p.q, p.q_out, keys, p.mask_r, p.e_out},
           {p.k, p.k_out, keys, p.mask_w, p.e_out},
           {p.v, p.v_out, sse::value_width(p.shape), p.mask_w, nullptr},
           {p.g, p.g_out, sse::gate_width(p.shape), p.mask_w, nullptr}}};
}

inline std::array<Branch, 4> branches(const SseBackward& p) {
  const int64_t keys = sse::key_width(p.shape);
  return {{{p.dq_out, p.dq, keys, p.mask_r, p.e_out},
           {p.dk_out, p.dk, keys, p.mask_w, p.e_out},
           {p.dv_out, p.dv, sse::value_width(p.shape), p.mask_w, nullptr},
           {p.dg_out, p.dg, sse::gate_width(p.shape), p.mask_w, nullptr}}};
}

}  // namespace warpgauge::baselines
