// What the SSE kernels share: the router's arithmetic and argument checks.
#pragma once

#include "common/launch.cuh"
#include "common/ranking.cuh"
#include "common/warp.cuh"
#include "sse/plan.h"

namespace warpgauge::sse {

inline Status check_shape(const SseShape& shape) {
  if (shape.partitions < 1 || shape.partitions > kSseMostPartitions) return invalid("partitions must be from 1 to 256");
  if (shape.tokens < 0 || shape.heads < 0 || shape.key_dim < 0 || shape.value_dim < 0)
    return invalid("a size is negative");
  return check_type(shape.dtype);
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

// One token's probabilities across a warp, kPerLane to a lane. They are rounded to the router's type before ranking.
template <class T, int kPerLane>
class Router {
 public:
  __device__ Router(const SseForward& p, int64_t token) : count_(p.shape.partitions) {
    float maximum = -INFINITY;
    float sum = 0;
    for_each([&](int i, int n) {
      maximum = fmaxf(maximum, probabilities_[i] = load_router<T>(p.shape, p.e, token * count_ + n));
    });
    maximum = lanes_max(maximum, count_);
    for_each([&](int i, int) { sum += probabilities_[i] = expf(probabilities_[i] - maximum); });
    sum = lanes_sum(sum, count_);
    for_each([&](int i, int) {
      probabilities_[i] = p.shape.fp32_router ? probabilities_[i] / sum : float(T(probabilities_[i] / sum));
    });
    rank_best(max(p.num_writer < count_ ? p.num_writer : 0, p.num_reader < count_ ? p.num_reader : 0));
  }

  // The partition's probability if it is among the `selected` best, which is num_writer or num_reader, or else -1.
  __device__ float probability_among(int selected, int partition) const {
    float theirs = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i == 0 || i == partition / kWarp) theirs = ranks_[i] < selected ? probabilities_[i] : -1;
    }
    return __shfl_sync(kAllLanes, theirs, partition % kWarp);
  }

  // Writes e_out and the masks.
  __device__ void write(const SseForward& p, int64_t token) const {
    for_each([&](int i, int n) {
      store_router<T>(p.shape, p.e_out, token * count_ + n, probabilities_[i]);
      p.mask_w[token * count_ + n] = ranks_[i] < p.num_writer;
      p.mask_r[token * count_ + n] = ranks_[i] < p.num_reader;
    });
  }

 private:
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarp + lane_id() < count_) visit(i, i * kWarp + lane_id());
    }
  }

  // The others share the last rank, so only a selection of all has them.
  __device__ void rank_best(int wanted) {
    uint32_t costs[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) costs[i] = kNever, ranks_[i] = count_ - 1;
    for_each([&](int i, int) { costs[i] = cost_of(probabilities_[i]); });
#pragma unroll 1
    for (int rank = 0; rank < wanted; ++rank) {
      uint32_t least = costs[0], mine = lane_id();
#pragma unroll
      for (int i = 1; i < kPerLane; ++i) {
        if (costs[i] < least) least = costs[i], mine = i * kWarp + lane_id();
      }
      const uint32_t best = __reduce_min_sync(kAllLanes, least == __reduce_min_sync(kAllLanes, least) ? mine : kNever);
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        if (i * kWarp + lane_id() == best) costs[i] = kNever, ranks_[i] = rank;
      }
    }
  }

  int count_;
  float probabilities_[kPerLane] = {};
  int ranks_[kPerLane];
};

// One subwarp turns a token's `through_outputs(n)`, the gradient that reaches p[n] through q_out and k_out, into de.
template <class T, int kLanes = kWarp, class Gradient>
__device__ void write_router_gradient(const SseBackward& p, int64_t token, Gradient through_outputs) {
  const int64_t first = token * p.shape.partitions;
  const auto probability = [&](int n) { return load_router<T>(p.shape, p.e_out, first + n); };
  const auto gradient = [&](int n) { return load_router<T>(p.shape, p.de_out, first + n) + through_outputs(n); };
  float dot = 0;
#pragma unroll 1
  for (int n = Subwarp<kLanes>::lane(); n < p.shape.partitions; n += kLanes) dot += probability(n) * gradient(n);
  dot = lanes_sum(dot, kLanes);
#pragma unroll 1
  for (int n = Subwarp<kLanes>::lane(); n < p.shape.partitions; n += kLanes)
    store_router<T>(p.shape, p.de, first + n, probability(n) * (gradient(n) - dot));
}

// Plans the call, and calls `launch_for(T, Chunk, plan)`.
template <class Arguments, class Launch>
Status with_plan(const Arguments& args, Launch launch_for) {
  const Plan chosen = plan(args, current_device());
  if (!chosen.status.ok()) return chosen.status;
  return with_type(args.shape.dtype, [&]<class T>(T) {
    return chosen.vectors ? launch_for(T{}, Vector<T>{}, chosen) : launch_for(T{}, Single<T>{}, chosen);
  });
}

}  // namespace warpgauge::sse
