// Top-k of many rows for k up to 32: sorting networks select, and the same lanes order and write the results.
#pragma once

#include "select/network_selection.cuh"
#include "topk/selection.cuh"

namespace warpgauge::topk {

// Each form has a loop of its own, or the compiler would prepare all at once, in twice the registers.
template <class T, int kSlots>
__device__ void write_slots(const Selection& p, int64_t row, const Packed<T, kSlots>& values,
                            const Packed<int16_t, kSlots>& indices) {
  const auto for_each_destination = [&](auto write) {
#pragma unroll 1
    for (int to = 0; to < p.destination_count; ++to) write(RowOutputs<T>(p.destinations[to], row * p.args.k));
  };
  if (!p.packed) {
    for_each_destination([&](const RowOutputs<T>& out) {
#pragma unroll
      for (int i = 0; i < kSlots; ++i) {
        if (i < p.args.k) out.store(i, indices.of[i], values.of[i]);
      }
    });
    return;
  }
  for_each_destination([&](const RowOutputs<T>& out) { *reinterpret_cast<Packed<T, kSlots>*>(out.values) = values; });
  for_each_destination([&](const RowOutputs<T>& out) {
    if (out.is_narrow) *static_cast<Packed<int16_t, kSlots>*>(out.indices) = indices;
#pragma unroll
    for (int i = 0; i < kSlots && !out.is_narrow; i += 4)
      static_cast<int4*>(out.indices)[i / 4] = {indices.of[i], indices.of[i + 1], indices.of[i + 2], indices.of[i + 3]};
  });
}

template <class T, int kSlots, bool kRagged>
__global__ void __launch_bounds__(256)
    network_kernel(const __grid_constant__ Selection p, const __grid_constant__ NetworkPlan plan) {
  using Rank = Ranking<T>;
  const TopkForward& args = p.args;
  const int lanes = 1 << plan.lane_shift;
  const int lane = threadIdx.x & (lanes - 1);
  const int row_shift = __ffs(blockDim.x) - 1 - plan.lane_shift;
  const int local_row = threadIdx.x >> plan.lane_shift;
  const int64_t row = (int64_t{blockIdx.x} << row_shift) + local_row;
  const BitTile bits(args.cols, row_shift);
  if (plan.bits == Bits::in_shared_memory) bits.clear();
  const int first_col = lane * 128 / sizeof(T);
  if (blockIdx.x < plan.prefetching_blocks && row < args.rows && first_col < args.cols)
    prefetch(static_cast<const T*>(args.x) + row * args.x_stride + first_col);
  const int warp_rows = kWarp >> plan.lane_shift;
  const int64_t later = row + plan.rows_ahead;
  if (!kRagged && plan.rows_ahead > 0 && lane_id() == 0 && later + warp_rows <= args.rows)
    prefetch_bulk(static_cast<const T*>(args.x) + later * args.cols, warp_rows * args.cols * sizeof(T));
  await_previous_kernel();
  const bool valid = row < count_valid(args.n_rows, args.rows);
  // Padding rows and rows past the end take part in the shuffles, on whatever data.
  const T* x = static_cast<const T*>(args.x) + (valid ? row : 0) * args.x_stride;
  const bool is_staged = !kRagged && plan.staging.pitch != 0;
  const auto own_row = [&] { return dynamic_shared<char>() + plan.tile_bytes + local_row * plan.staging.pitch; };
  if (is_staged) x = stage_rows<T>(plan.staging, args.x, row, args.rows, args.cols, plan.lane_shift, own_row());
  auto best = best_elements<T, kSlots, kRagged>(x, args.cols, args.k, lane, lanes);

  if (plan.bits == Bits::in_shared_memory) {
#pragma unroll 1
    for (int i = lane; i < args.k && valid; i += lanes) bits.mark(local_row, Rank::index(best.at(i)));
  }
  const float maximum = Rank::value(best.keys[0]);
#pragma unroll
  for (int i = 0; i < kSlots; ++i) best.keys[i] = i < args.k ? Rank::swap_halves(best.keys[i]) : Rank::kLowest;
  sort(best.keys);

  float weights[kSlots];
  float sum = 0;
  Packed<int16_t, kSlots> indices;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    const auto key = Rank::swap_halves(best.keys[i]);
    indices.of[i] = valid ? Rank::index(key) : -1;
    weights[i] = args.apply_softmax ? fast_exp(Rank::value(key) - maximum) : Rank::value(key);
    if (i < args.k) sum += weights[i];
  }
  const float scale = args.apply_softmax ? __fdividef(1, sum) : 1;
  Packed<T, kSlots> values;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) values.of[i] = valid ? weights[i] * scale : 0.0F;

  if (kSlots > kMostDirectSlots && is_staged && plan.staging.takes_results && !p.packed) {
    const auto write = [&](const auto& own, auto* to) {
      write_rows(plan.staging, own_row(), plan.lane_shift, own, args.k, row, args.rows, to);
    };
#pragma unroll 1
    for (int to = 0; to < p.destination_count; ++to) {
      const TopkOutputs& out = p.destinations[to];
      write(values, static_cast<T*>(out.y_vals));
      out.y_indx != nullptr ? write(indices, out.y_indx) : write(indices, out.y_indx32);
    }
  } else if (row < args.rows && lane == 0) {
    write_slots(p, row, values, indices);
  }
  if (plan.bits == Bits::in_shared_memory) bits.write(p);
  if (plan.bits != Bits::in_registers) return;
#pragma unroll 1
  for (int word = lane; 32 * word < args.cols && row < args.rows; word += lanes) {
    uint32_t marks = 0;
#pragma unroll
    for (int i = 0; i < kSlots; ++i) marks |= i < args.k ? __funnelshift_lc(0, 1, indices.of[i] - 32 * word) : 0;
    p.write_word(row, word, marks);
  }
}

}  // namespace warpgauge::topk
