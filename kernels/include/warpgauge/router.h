// The gate of mixture-of-experts models, and the layout of its choices for a grouped matrix product.
#pragma once

#include "warpgauge/common.h"

namespace warpgauge {

inline constexpr int kRouterMostCols = 1024;
inline constexpr int kRouterMostK = 32;

// Softmax is over the row, and sqrt_softplus is sqrt(log(1 + exp(x))).
enum class RouterScore { softmax, sigmoid, sqrt_softplus };

struct RouterGate {
  DType dtype = DType::bf16;  // Of x and dx.
  int64_t rows = 0;
  int cols = 0;  // Experts.
  int k = 0;
  RouterScore score = RouterScore::softmax;
  bool renormalize = true;  // Divides the chosen scores by their sum plus 1e-20.
  float scale = 1;
  const void* x = nullptr;  // (rows, cols)
  int64_t x_stride = 0;     // In elements; 0 means `cols`.
  ValidRows n_rows;         // Padding rows get ids of -1, and zeros.
};

// Experts are ranked by score plus bias, as top-k ranks. They fall into `groups` equal runs, of which the best
// `groups_kept` stay. A group is ranked by the sum of its two best experts if there is a bias, and else by its best.
struct RouterForward {
  RouterGate gate;
  const float* bias = nullptr;  // Optional: (cols). It never enters the weights.
  int groups = 1;
  int groups_kept = 0;       // 0 means all.
  float* weights = nullptr;  // (rows, k)
  int32_t* ids = nullptr;    // (rows, k), best first
  const char* variant = nullptr;
};

// An id out of range is an unused slot, and a repeated one sums its gradients.
struct RouterBackward {
  RouterGate gate;
  const int32_t* ids = nullptr;
  const float* dweights = nullptr;
  void* dx = nullptr;  // (rows, cols), dense
  const char* variant = nullptr;
  // Promises that `ids` were chosen without a bias. A renormalised softmax then need not read the other logits.
  bool unbiased = false;
};

// For each expert in turn, its flat positions in `ids` in ascending order, padded to whole blocks with `count`. Ids out
// of range are left out.
struct RouterBlocks {
  int64_t count = 0;  // rows * k
  int cols = 0;       // Up to 32767.
  int block = 0;
  const int32_t* ids = nullptr;
  int32_t* sorted_ids = nullptr;     // (router_block_count * block), which must be below 2^31
  int32_t* block_experts = nullptr;  // (router_block_count): -1 for blocks that are not used
  int32_t* n_padded = nullptr;       // (1): the entries of the blocks that are
};

constexpr int64_t router_block_count(int64_t count, int cols, int block) {
  return (count + (int64_t{cols} + 1) * (block - 1)) / block;
}

Status router_forward(const RouterForward& args, Stream stream);
Status router_backward(const RouterBackward& args, Stream stream);
Status router_blocks(const RouterBlocks& args, Workspace workspace, Stream stream);
size_t router_blocks_workspace(const RouterBlocks& args);

// The name of an entry of a tuning table, or null past its end.
const char* router_forward_variant(int index);
const char* router_backward_variant(int index);

}  // namespace warpgauge
