// How every RWKV-7 kernel finds its sequence and reads and writes single channels.
#pragma once

#include "common/launch.cuh"
#include "common/vector.cuh"
#include "common/warp.cuh"
#include "warpgauge/rwkv7.h"

namespace warpgauge::rwkv7 {

// The two inputs that a and b are made from.
__host__ __device__ inline bool is_gated(const Rwkv7Inputs& in) { return in.kk != nullptr; }
__host__ __device__ inline const void* a_source(const Rwkv7Inputs& in) { return is_gated(in) ? in.kk : in.a; }
__host__ __device__ inline const void* b_source(const Rwkv7Inputs& in) { return is_gated(in) ? in.a : in.b; }
__host__ __device__ inline void* a_source_gradient(const Rwkv7Backward& p) { return is_gated(p.in) ? p.dkk : p.da; }
__host__ __device__ inline void* b_source_gradient(const Rwkv7Backward& p) { return is_gated(p.in) ? p.da : p.db; }

// (a, b) from their sources.
__device__ inline float2 low_rank(bool gated, float first, float second) {
  return gated ? float2{-first, first * second} : float2{first, second};
}

// The sources' gradients from (da, db).
__device__ inline float2 low_rank_gradient(bool gated, float first, float second, float da, float db) {
  return gated ? float2{db * second - da, db * first} : float2{da, db};
}

// Of all heads of one sequence.
__host__ __device__ inline int64_t state_elements(const Rwkv7Inputs& in) {
  return int64_t{in.heads} * in.key_dim * in.value_dim;
}

// A sequence's first stretch of `interval` tokens needs no checkpoint, as the initial state serves. Each later one gets
// the slot of a multiple of `interval` that only this sequence has among its tokens, so there is no prefix sum.
inline int64_t checkpoint_slots(const Rwkv7Inputs& in, int interval) { return in.tokens / interval + 1; }

// One head of one sequence. Steps count in the order of the recurrence.
struct Head {
  int64_t index;  // Among the states.
  int64_t first_row;
  int row_step;
  int length;
  int sequence;
  int head;
  int start;

  __device__ Head(const Rwkv7Inputs& in, unsigned at) : index(at), sequence(at / in.heads), head(at % in.heads) {
    if (in.cu_seqlens == nullptr) {
      length = static_cast<unsigned>(in.tokens) / static_cast<unsigned>(in.sequences);
      start = sequence * length;
    } else {
      start = min(max(in.cu_seqlens[sequence], int64_t{0}), in.tokens);
      length = min(max(in.cu_seqlens[sequence + 1], int64_t{start}), in.tokens) - start;
    }
    first_row = int64_t{in.reverse ? start + length - 1 : start} * in.heads + head;
    row_step = in.reverse ? -in.heads : in.heads;
  }

  // The row of (tokens * heads, width) tensors.
  __device__ int64_t row(int step) const { return first_row + int64_t{step} * row_step; }
  __device__ int64_t slot(int step, int interval) const { return start / interval + step / interval; }
  __device__ int64_t checkpoint(int step, int interval) const { return slot(step, interval) * abs(row_step) + head; }
};

template <class T>
__device__ float load_as(const void* tensor, int64_t at) {
  return static_cast<const T*>(tensor)[at];
}

// Four elements as they were loaded. They are converted only when needed, so that the load does not stall.
template <class T>
__device__ Vector<T> fetch_quad(const void* tensor, int64_t at, int count, bool aligned) {
  const T* from = static_cast<const T*>(tensor) + at;
  if (count <= 0) return {};
  if (aligned) return Vector<T>::load_quad(from);
  // Loading the last element again needs no branch, and branches here take the compiler a minute.
  Vector<T> quad{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t bits = bits_of(from[min(i, count - 1)]);
    quad.words[i * sizeof(T) / 4] |= (i < count ? bits : 0) << (i * 8 * sizeof(T) % 32);
  }
  return quad;
}

// Half the cost of expm1f. It keeps full relative precision near 0, where errors would compound.
__device__ inline float exp_less_one(float w) {
  const float series = w + w * w * (1 / 2.0F + w * (1 / 6.0F + w * (1 / 24.0F + w * (1 / 120.0F + w * (1 / 720.0F)))));
  return fabsf(w) < 0.25F ? series : fast_exp(w) - 1;
}

// The default is a channel that changes nothing.
struct Channel {
  float r = 0;  // With the scale folded in.
  float k = 0;
  float a = 0;
  float b = 0;
  float decay = 1;
  float decay_less_one = 0;

  // exp(w) near 1 has too few bits, and its error would compound from token to token.
  __device__ float decayed(float state) const {
    return decay > 0.5F ? fmaf(decay_less_one, state, state) : decay * state;
  }
  __device__ float advanced(float state, float sa, float v) const { return fmaf(b, sa, fmaf(k, v, decayed(state))); }
};

template <class T>
__device__ Channel load_channel(const Rwkv7Inputs& in, int64_t row, int channel) {
  if (channel >= in.key_dim) return {};
  const int64_t at = row * in.key_dim + channel;
  const float r = load_as<T>(in.r, at), k = load_as<T>(in.k, at);
  const float2 ab = low_rank(is_gated(in), load_as<T>(a_source(in), at), load_as<T>(b_source(in), at));
  const float w = in.fp32_w ? load_as<float>(in.w, at) : load_as<T>(in.w, at);
  return {in.scale * r, k, ab.x, ab.y, expf(w), expm1f(w)};
}

// With respect to a Channel's r, k, a and b, and to w.
enum Gradient { kR, kW, kK, kA, kB, kGradients };

// Of a and b, at one element of the (tokens * heads, K) tensors.
template <class T>
__device__ float2 load_sources(const Rwkv7Inputs& in, int64_t at) {
  return {load_as<T>(a_source(in), at), load_as<T>(b_source(in), at)};
}

template <class T>
__device__ void store_channel_gradients(const Rwkv7Backward& p, int64_t at, float2 inputs,
                                        const float (&gradient)[kGradients]) {
  const float2 sources = low_rank_gradient(is_gated(p.in), inputs.x, inputs.y, gradient[kA], gradient[kB]);
  static_cast<T*>(p.dr)[at] = p.in.scale * gradient[kR];
  static_cast<T*>(p.dk)[at] = gradient[kK];
  static_cast<T*>(a_source_gradient(p))[at] = sources.x;
  static_cast<T*>(b_source_gradient(p))[at] = sources.y;
  if (p.in.fp32_w)
    static_cast<float*>(p.dw)[at] = gradient[kW];
  else
    static_cast<T*>(p.dw)[at] = gradient[kW];
}

template <class T>
__device__ void store_channel_gradients(const Rwkv7Backward& p, int64_t row, int channel,
                                        const float (&gradient)[kGradients]) {
  const int64_t at = row * p.in.key_dim + channel;
  store_channel_gradients<T>(p, at, load_sources<T>(p.in, at), gradient);
}

}  // namespace warpgauge::rwkv7
