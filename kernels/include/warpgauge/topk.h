#pragma once

#include "warpgauge/common.h"

namespace warpgauge {

inline constexpr int kTopkMostCols = 32767;  // With int16 indices, and for topk_routing.
inline constexpr int kTopkMostRanks = 8;

struct TopkOutputs {
  void* y_vals = nullptr;     // (rows, k)
  int16_t* y_indx = nullptr;  // (rows, k), ascending in each row
  uint32_t* bitmatrix =
      nullptr;  // Optional: (ceil(cols / 32), rows rounded up to 32). The rounding rows are not written.
  int32_t* y_indx32 = nullptr;  // In place of `y_indx`, for any number of columns.
};

// The k largest of each row. Ties go to the lower index, -0 equals +0, and NaN ranks highest.
// An unused slot has the index -1 and the value 0, and is outside the softmax.
struct TopkForward {
  DType dtype = DType::bf16;
  int64_t rows = 0;
  int cols = 0;
  int k = 0;
  bool apply_softmax = true;  // Over the k selected values.
  const void* x = nullptr;
  TopkOutputs out;
  int64_t x_stride = 0;                    // In elements; 0 means `cols`.
  const int16_t* given_indices = nullptr;  // (rows, k). Replaces the selection. One out of range is an unused slot.
  ValidRows n_rows;
  const char* variant = nullptr;
  const int32_t* given_indices32 = nullptr;  // In place of `given_indices`.
  const int32_t* lengths = nullptr;          // Optional: (rows). A row has only this many columns.
};

// dx (rows, cols) is dense, and zero where nothing was selected. A repeated index sums its gradients.
struct TopkBackward {
  DType dtype = DType::bf16;
  int64_t rows = 0;
  int cols = 0;
  int k = 0;
  bool apply_softmax = true;
  const void* x = nullptr;
  const int16_t* y_indx = nullptr;
  const void* dy_vals = nullptr;
  void* dx = nullptr;
  int64_t x_stride = 0;
  ValidRows n_rows;
  const char* variant = nullptr;
  const int32_t* y_indx32 = nullptr;  // In place of `y_indx`.
};

// A stable sort of fewer than 2^31 indices by column. Indices out of range are unused, and unused entries are -1.
struct TopkRouting {
  int64_t count = 0;  // rows * k
  int cols = 0;
  const int16_t* y_indx = nullptr;
  int32_t* col_sum = nullptr;          // (cols)
  int32_t* col_sorted_indx = nullptr;  // (count): flat positions in sorted order
  int32_t* row_sorted_indx = nullptr;  // (count): its inverse
  const int32_t* y_indx32 = nullptr;   // In place of `y_indx`.
};

// The outputs of all ranks, each with ranks * rows rows and each addressable from this GPU.
struct TopkPeers {
  int ranks = 1;
  int rank = 0;
  TopkOutputs outputs[kTopkMostRanks];  // A rank whose y_vals is null is left out.
};

Status topk_forward(const TopkForward& args, Stream stream);
// Writes this rank's rows into every rank's outputs in place of `args.out`. The caller supplies the barriers.
Status topk_forward_to_peers(const TopkForward& args, const TopkPeers& peers, Stream stream);
Status topk_backward(const TopkBackward& args, Stream stream);
Status topk_routing(const TopkRouting& args, Workspace workspace, Stream stream);
size_t topk_routing_workspace(const TopkRouting& args);

// The name of an entry of a tuning table, or null past its end.
const char* topk_forward_variant(int index);
const char* topk_backward_variant(int index);

}  // namespace warpgauge
