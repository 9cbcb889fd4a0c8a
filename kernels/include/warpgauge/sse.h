#pragma once

#include "warpgauge/common.h"

namespace warpgauge {

inline constexpr int kSseMostPartitions = 256;

struct SseShape {
  DType dtype = DType::bf16;
  bool fp32_router = false;  // e, e_out and their gradients are fp32 whatever dtype is.
  int64_t tokens = 0;        // B * T
  int64_t heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int partitions = 0;
  bool g_like_v = false;  // The heads of g have value_dim, and not key_dim.
};

// With p = softmax(e), partition n of each output is q * p * mask_r, k * p * mask_w, v * mask_w and g * mask_w.
struct SseForward {
  SseShape shape;
  int num_writer = 0;  // `partitions` or more selects all.
  int num_reader = 0;
  const void* q = nullptr;  // (tokens, heads, key_dim), as are k and, unless g_like_v, g
  const void* k = nullptr;
  const void* v = nullptr;  // (tokens, heads, value_dim)
  const void* g = nullptr;
  const void* e = nullptr;  // (tokens, partitions), as are e_out and the masks
  void* q_out = nullptr;    // (tokens, partitions * heads, key_dim)
  void* k_out = nullptr;
  void* v_out = nullptr;
  void* g_out = nullptr;
  void* e_out = nullptr;
  int32_t* mask_w = nullptr;
  int32_t* mask_r = nullptr;
  const char* variant = nullptr;
};

// The incoming gradients are read in selected partitions only.
struct SseBackward {
  SseShape shape;
  const void* q = nullptr;
  const void* k = nullptr;
  const void* e_out = nullptr;
  const int32_t* mask_w = nullptr;
  const int32_t* mask_r = nullptr;
  const void* dq_out = nullptr;
  const void* dk_out = nullptr;
  const void* dv_out = nullptr;
  const void* dg_out = nullptr;
  const void* de_out = nullptr;
  void* dq = nullptr;
  void* dk = nullptr;
  void* dv = nullptr;
  void* dg = nullptr;
  void* de = nullptr;
  const char* variant = nullptr;
};

Status sse_forward(const SseForward& args, Stream stream);
Status sse_backward(const SseBackward& args, Stream stream);

// The name of an entry of the tuning table, or null past its end.
const char* sse_forward_variant(int index);
const char* sse_backward_variant(int index);

}  // namespace warpgauge
