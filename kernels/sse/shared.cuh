// What the SSE kernels share: the router's arithmetic, argument checks and the tuning table.
#pragma once

#include <algorithm>

#include "common/launch.cuh"
#include "common/ranking.cuh"
#include "common/warp.cuh"
#include "warpgauge/sse.h"

namespace warpgauge::sse {

struct Tuning {
  const char* name;
  int threads;  // At most.
};

inline constexpr int kMostThreads = 512;
inline constexpr Tuning kTunings[] = {
    {"threads32", 32}, {"threads64", 64}, {"threads128", 128}, {"threads256", 256}, {"threads512", kMostThreads}};

// Heads are contiguous in every partition, so a token is two flat rows, of these widths.
__host__ __device__ inline int64_t key_width(const SseShape& shape) { return shape.heads * shape.key_dim; }
__host__ __device__ inline int64_t value_width(const SseShape& shape) { return shape.heads * shape.value_dim; }

inline Status check_shape(const SseShape& shape) {
  if (shape.partitions < 1 || shape.partitions > kSseMostPartitions) return invalid("partitions must be from 1 to 256");
  if (shape.tokens < 0 || shape.heads < 0 || shape.key_dim < 0 || shape.value_dim < 0)
    return invalid("a size is negative");
  return {};
}

// Vector's interface on one element, for widths and pointers that 16 bytes do not suit.
template <class T>
struct Single {
  static constexpr int kSize = 1;
  T value{};

  __device__ static Single load(const T* from) { return {*from}; }
  __device__ void store(T* to) const { *to = value; }
  template <class Element>
  __device__ static Single from(Element element) {
    return {T(element(0))};
  }
  __device__ float operator[](int) const { return value; }
};

template <class T>
__device__ float load_router(const SseShape& shape, const void* from, int64_t at) {
  return shape.fp32_router ? static_cast<const float*>(from)[at] : float(static_cast<const T*>(from)[at]);
}

template <class T>
__device__ void store_router(const SseShape& shape, void* to, int64_t at, float value) {
  if (shape.fp32_router)
    static_cast<float*>(to)[at] = value;
  else
    static_cast<T*>(to)[at] = value;
}

struct Routes {
  float probability[kSseMostPartitions];
  int rank[kSseMostPartitions];
};

// One warp routes one token. Probabilities are rounded to the router's type before they are ranked.
template <class T>
__device__ void route(const SseForward& p, int64_t token, Routes& routes, bool write_outputs) {
  const int count = p.shape.partitions;
  const auto for_each_partition = [&](auto visit) {
#pragma unroll 1
    for (int n = lane_id(); n < count; n += kWarp) visit(n, routes.probability[n]);
  };
  float maximum = -INFINITY;
  for_each_partition(
      [&](int n, float& value) { maximum = fmaxf(maximum, value = load_router<T>(p.shape, p.e, token * count + n)); });
  maximum = lanes_max(maximum);
  float sum = 0;
  for_each_partition([&](int, float& value) { sum += value = expf(value - maximum); });
  sum = lanes_sum(sum);
  for_each_partition([&](int, float& value) { value = p.shape.fp32_router ? value / sum : float(T(value / sum)); });
  __syncwarp();
  for_each_partition([&](int n, float value) {
    const auto key = Ranking<float>::key(value, n);
    int rank = 0;
    for (int other = 0; other < count; ++other) rank += Ranking<float>::key(routes.probability[other], other) > key;
    routes.rank[n] = rank;
    if (!write_outputs) return;
    store_router<T>(p.shape, p.e_out, token * count + n, value);
    p.mask_w[token * count + n] = rank < p.num_writer;
    p.mask_r[token * count + n] = rank < p.num_reader;
  });
}

// One warp turns a token's `through_outputs(n)`, the gradient that reaches p[n] through q_out and k_out, into de.
template <class T, class Gradient>
__device__ void write_router_gradient(const SseBackward& p, int64_t token, Gradient through_outputs) {
  const int64_t first = token * p.shape.partitions;
  const auto probability = [&](int n) { return load_router<T>(p.shape, p.e_out, first + n); };
  const auto gradient = [&](int n) { return load_router<T>(p.shape, p.de_out, first + n) + through_outputs(n); };
  float dot = 0;
#pragma unroll 1
  for (int n = lane_id(); n < p.shape.partitions; n += kWarp) dot += probability(n) * gradient(n);
  dot = lanes_sum(dot);
#pragma unroll 1
  for (int n = lane_id(); n < p.shape.partitions; n += kWarp)
    store_router<T>(p.shape, p.de, first + n, probability(n) * (gradient(n) - dot));
}

// Calls `body(T, Chunk, name, threads, chunks)` with the widest access that the shape and pointers allow.
template <class Body>
Status dispatch(const SseShape& shape, bool pointers_aligned, const char* variant, Body body) {
  const Tuning* tuning = find_variant(kTunings, variant);
  if (tuning == nullptr) return unknown_variant();
  return with_type(shape.dtype, [&]<class T>(T) {
    const auto with_chunk = [&]<class Chunk>(Chunk) {
      const int64_t chunks = std::max<int64_t>(std::max(key_width(shape), value_width(shape)) / Chunk::kSize, 1);
      return body(T{}, Chunk{}, tuning->name,
                  static_cast<int>(std::min<int64_t>(tuning->threads, round_up(chunks, kWarp))), chunks);
    };
    const bool wide = pointers_aligned && (key_width(shape) | value_width(shape)) % Vector<T>::kSize == 0;
    return wide ? with_chunk(Vector<T>{}) : with_chunk(Single<T>{});
  });
}

}  // namespace warpgauge::sse
