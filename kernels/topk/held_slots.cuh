// Writes what a team has selected from the row that it holds.
#pragma once

#include "select/held_row.cuh"
#include "topk/selection.cuh"

namespace warpgauge::topk {

// `source` has the row's `maximum()` and the `value_at` each position in the list.
template <class T, bool kWide, class Source, class ColumnOf>
__device__ void write_slots(const Selection& p, Team<kWide>& team, const Source& source, int64_t row,
                            const uint16_t* list, Prefix places, ColumnOf column_of) {
  const int count = places.block_end - places.block_start;
  const float maximum = source.maximum();
  float scale = 0;
  if (p.args.apply_softmax) {
#pragma unroll 1
    for (int i = team.lane(); i < count; i += team.lanes()) scale += fast_exp(source.value_at(list[i]) - maximum);
    scale = fast_reciprocal(team.sum(scale));
  }
#pragma unroll 1
  for (int to = 0; to < p.destination_count; ++to) {
    const RowOutputs<T> out(p.destinations[to], row * p.args.k + places.block_start);
#pragma unroll 1
    for (int i = team.lane(); i < count; i += team.lanes()) {
      const int position = list[i];
      const float value = source.value_at(position);
      out.store(i, column_of(position), p.args.apply_softmax ? fast_exp(value - maximum) * scale : value);
    }
  }
}

template <class T, bool kWide>
__device__ void write_unused_slots(const Selection& p, const HeldRow<T, kWide>& held, int64_t row, int used) {
  const Team<kWide>& team = held.team;
#pragma unroll 1
  for (int place = used + held.first_run() + team.lane(); place < p.args.k; place += team.blocks() * team.lanes())
    p.write_slot<T>(row, place, -1, 0);
}

}  // namespace warpgauge::topk
