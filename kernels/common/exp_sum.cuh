// The sum of exp(x - max), kept relative to the running maximum so that one reduction finds both.
#pragma once

#include "common/vector.cuh"
#include "common/warp.cuh"

namespace warpgauge {

template <class Sum = float>
struct ExpSum {
  float maximum = -INFINITY;
  Sum sum = 0;

  // A masked stretch has no finite maximum yet, and must add 0, not NaN.
  __device__ static float pivot(float maximum) { return maximum == -INFINITY ? 0.0F : maximum; }

  template <class T>
  __device__ void add(const Vector<T>& vector) {
    const float raised = fmaxf(maximum, vector.largest());
    const float shift = pivot(raised);
    float part = 0;
#pragma unroll
    for (int i = 0; i < Vector<T>::kSize; ++i) part += fast_exp(vector[i] - shift);
    sum = sum * fast_exp(maximum - shift) + part;
    maximum = raised;
  }

  __device__ void add(float value, float times = 1) {
    const float raised = fmaxf(maximum, value);
    sum = sum * fast_exp(maximum - pivot(raised)) + times * fast_exp(value - pivot(raised));
    maximum = raised;
  }

  __device__ void reduce_lanes(int lanes) {
    const float raised = lanes_max(maximum, lanes);
    sum = lanes_sum(static_cast<float>(sum) * fast_exp(maximum - pivot(raised)), lanes);
    maximum = raised;
  }
};

}  // namespace warpgauge
