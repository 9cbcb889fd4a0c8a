// Top-k of many short rows in fp32, where sorting networks would be long and their keys wide.
#pragma once

#include "select/shortlist.cuh"
#include "topk/selection.cuh"

namespace warpgauge::topk {

__global__ void __launch_bounds__(kShortlistThreads)
    shortlist_kernel(const __grid_constant__ Selection p, const __grid_constant__ ShortlistPlan plan) {
  const TopkForward& args = p.args;
  const int row_shift = __ffs(kShortlistThreads) - 1 - plan.lane_shift;
  const BitTile bits(args.cols, row_shift);
  const Shortlist row(plan, dynamic_shared<char>() + bit_tile_bytes(args.cols, 1 << row_shift));
  const int64_t index = (int64_t{blockIdx.x} << row_shift) + row.row();
  if (p.has_bits()) bits.clear();
  await_previous_kernel();
  // The filling loses ties by its index.
  row.stage(static_cast<const float*>(args.x), args.x_stride, index, args.rows, args.cols, 4 * plan.quads * row.lanes(),
            reinterpret_cast<float*>(row.costs()));
#pragma unroll 2
  for (int at = 0; at < plan.quads; ++at) {
    Shortlist::Quad quad = Shortlist::Quad::load(row.own_quad(at));
#pragma unroll
    for (int i = 0; i < 4; ++i) quad.words[i] = cost_of(quad[i]);
    quad.store(row.own_quad(at));
  }
  row.select(args.k, false, [](int) { return Shortlist::Quad{}; });

  const auto value_at = [&](int rank) { return value_of(row.chosen()[rank] >> 32); };
  const float maximum = value_at(0);
  int* const cols = reinterpret_cast<int*>(row.spare());
  float sum = 0;
#pragma unroll 1
  for (int rank = row.lane(); rank < (args.k + 3 & ~3); rank += row.lanes()) {
    cols[rank] = rank < args.k ? position_of(row.chosen()[rank]) : INT32_MAX;
    if (rank < args.k) sum += fast_exp(value_at(rank) - maximum);
  }
  const float scale = fast_reciprocal(row.sum(sum));
  const bool valid = index < count_valid(args.n_rows, args.rows);
  __syncwarp();
#pragma unroll 1
  for (int rank = row.lane(); rank < args.k && index < args.rows; rank += row.lanes()) {
    const int col = cols[rank];
    uint32_t place = 0;
#pragma unroll 1
    for (int first = 0; first < args.k; first += 4) {
      for (const int other : reinterpret_cast<const Packed<int, 4>*>(cols + first)->of)
        add_if_below(place, 1, other, col);
    }
    const float value = args.apply_softmax ? fast_exp(value_at(rank) - maximum) * scale : value_at(rank);
    p.write_slot<float>(index, place, valid ? col : -1, valid ? value : 0);
    if (valid && p.has_bits()) bits.mark(row.row(), col);
  }
  if (p.has_bits()) bits.write(p);
}

}  // namespace warpgauge::topk
