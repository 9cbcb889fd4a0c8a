#pragma once

#include "warpgauge/common.h"

namespace warpgauge {

// y = softmax(x) along each row. `y` may be `x`. Strides count elements, and 0 means `cols`.
struct SoftmaxForward {
  DType dtype = DType::bf16;
  int64_t rows = 0;
  int64_t cols = 0;
  const void* x = nullptr;
  void* y = nullptr;
  int64_t x_stride = 0;
  int64_t y_stride = 0;
  const char* variant = nullptr;  // Forces an entry of the tuning table.
};

// dx = y * (dy - sum(dy * y)) along each row. `dx` may be `y` or `dy`.
struct SoftmaxBackward {
  DType dtype = DType::bf16;
  int64_t rows = 0;
  int64_t cols = 0;
  const void* y = nullptr;
  const void* dy = nullptr;
  void* dx = nullptr;
  int64_t y_stride = 0;
  int64_t dy_stride = 0;
  int64_t dx_stride = 0;
  const char* variant = nullptr;
};

Status softmax_forward(const SoftmaxForward& args, Stream stream);
Status softmax_backward(const SoftmaxBackward& args, Stream stream);

// The name of an entry of the tuning table, or null past its end.
const char* softmax_variant(int index);

}  // namespace warpgauge
