// What the sweeps over wide heads leave for the gradients that sum over values, in the recurrent kernels' format.
#pragma once

#include "rwkv7/chunked/state.cuh"
#include "rwkv7/traces.cuh"

namespace warpgauge::rwkv7::chunked {

// A number for each of this lane's two value columns.
struct Values {
  float of[2];

  __device__ Values operator*(float factor) const { return {{of[0] * factor, of[1] * factor}}; }
};

// A warp's columns of sa or dsa in one chunk. Narrower heads have none.
template <class S>
class Tracer {
 public:
  Tracer() = default;
  __device__ Tracer(const Traces& traces, float* tensor, const Head& head, int step)
      : first_(tensor + traces.line(head, step) + S::first_value() + lane_row()),
        pitch_(traces.heads * traces.width),
        has_late_half_(S::first_value() + 8 < traces.width) {}

  __device__ bool exists() const { return S::kIsWide && first_ != nullptr; }

  // Of (value, token).
  __device__ void write(const Square& square, int tokens) const {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const int token = Square::col(i);
      if (token < tokens) write(token, {{square.pairs[i].x, square.pairs[i + 1].x}});
      if (token + 1 < tokens) write(token + 1, {{square.pairs[i].y, square.pairs[i + 1].y}});
    }
  }

  __device__ void write(int token, Values values) const {
    __stwb(first_ + token * pitch_, values.of[0]);
    if (has_late_half_) __stwb(first_ + token * pitch_ + 8, values.of[1]);
  }

 private:
  float* first_ = nullptr;
  int pitch_ = 0;
  bool has_late_half_ = false;
};

}  // namespace warpgauge::rwkv7::chunked
