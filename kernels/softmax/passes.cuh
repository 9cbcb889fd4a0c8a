// The arithmetic of softmax's two directions, as a row reduction followed by a map.
#pragma once

#include "common/exp_sum.cuh"

namespace warpgauge::softmax {

template <class T, int kInputs>
struct Operands {
  Vector<T> of[kInputs];
};

// y = exp(x - max) / sum
template <class Element, class Sum = float>
struct Forward {
  using T = Element;
  static constexpr int kInputs = 1;
  static constexpr float kFiller = -INFINITY;
  ExpSum<Sum> total;

  __device__ void add(const Operands<T, 1>& in) { total.add(in.of[0]); }
  __device__ void reduce_lanes(int lanes) { total.reduce_lanes(lanes); }
  __device__ float2 save() const { return {total.maximum, static_cast<float>(total.sum)}; }
  __device__ static Forward restore(float2 saved) { return {{saved.x, saved.y}}; }

  __device__ auto mapper() const {
    return [shift = total.maximum, scale = __frcp_rn(static_cast<float>(total.sum))](const Operands<T, 1>& in) {
      return Vector<T>::from([&](int i) { return fast_exp(in.of[0][i] - shift) * scale; });
    };
  }
};

// dx = y * (dy - dot), where dot = sum(y * dy).
template <class Element, class Sum = float>
struct Backward {
  using T = Element;
  static constexpr int kInputs = 2;
  static constexpr float kFiller = 0;
  Sum dot = 0;

  __device__ void add(const Operands<T, 2>& in) {
    float part = 0;
#pragma unroll
    for (int i = 0; i < Vector<T>::kSize; ++i) part += in.of[0][i] * in.of[1][i];
    dot += part;
  }

  __device__ void reduce_lanes(int lanes) { dot = lanes_sum(static_cast<float>(dot), lanes); }
  __device__ float2 save() const { return {static_cast<float>(dot), 0}; }
  __device__ static Backward restore(float2 saved) { return {saved.x}; }

  __device__ auto mapper() const {
    return [total = static_cast<float>(dot)](const Operands<T, 2>& in) {
      return Vector<T>::from([&](int i) { return in.of[0][i] * (in.of[1][i] - total); });
    };
  }
};

}  // namespace warpgauge::softmax
