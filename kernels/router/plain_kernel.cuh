// The gate of many rows without bias and groups. A few lanes per row select on the logits as they are, with
// sorting networks, and score only the k that they chose.
#pragma once

#include "router/problem.cuh"
#include "select/network_selection.cuh"

namespace warpgauge::router {

// A row and the lanes that share it. Rows past the end take part in the shuffles, on whatever data.
struct Seat {
  int lanes;
  int lane;
  int64_t row;
  char* shared;

  __device__ explicit Seat(const Plan& plan)
      : lanes(1 << plan.lane_shift),
        lane(threadIdx.x & (lanes - 1)),
        row((int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> plan.lane_shift),
        shared(dynamic_shared<char>() + (threadIdx.x >> plan.lane_shift) * plan.staging.pitch) {}

  // Alone on a row of the block.
  __device__ Seat(const Plan& plan, int64_t first_row, int own)
      : lanes(1), lane(0), row(first_row + own), shared(dynamic_shared<char>() + own * plan.staging.pitch) {}
};

// Whether all lanes help to write the results, or only each row's first.
template <int kSlots>
__device__ bool is_shared_out(const Problem& p) {
  return kSlots > select::kMostDirectSlots && p.plan.staging.takes_results && !p.packed;
}

// `values` are the logits of `ids`. Only those of a row's first lane count.
template <int kSlots>
__device__ void write_gate(const Problem& p, const Seat& seat, const Scorer& scorer, int (&ids)[kSlots],
                           float (&values)[kSlots]) {
  const RouterGate& gate = p.args.gate;
  const int64_t row = seat.row;
  const bool valid = row < select::count_valid(gate.n_rows, gate.rows);
  scorer.apply(values);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) sum += select::is_slot_used<kSlots>(i, gate.k) ? values[i] : 0;
  const float factor = p.factor(sum);
  select::Packed<float, kSlots> weights;
  select::Packed<int, kSlots> chosen;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    weights.of[i] = valid ? values[i] * factor : 0;
    chosen.of[i] = valid ? ids[i] : -1;
  }
  if (is_shared_out<kSlots>(p)) {
    select::write_rows(p.plan.staging, seat.shared, p.plan.lane_shift, weights, gate.k, row, gate.rows, p.args.weights);
    select::write_rows(p.plan.staging, seat.shared, p.plan.lane_shift, chosen, gate.k, row, gate.rows, p.args.ids);
  } else if (p.packed) {
    reinterpret_cast<select::Packed<float, kSlots>*>(p.args.weights)[row] = weights;
    reinterpret_cast<select::Packed<int, kSlots>*>(p.args.ids)[row] = chosen;
  } else {
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      if (i >= gate.k) break;
      p.args.weights[row * gate.k + i] = weights.of[i];
      p.args.ids[row * gate.k + i] = chosen.of[i];
    }
  }
}

template <class T, int kSlots>
__global__ void __launch_bounds__(kThreads) plain_kernel(const __grid_constant__ Problem p) {
  using Rank = Ranking<T>;
  const RouterGate& gate = p.args.gate;
  const Seat seat(p.plan);
  await_previous_kernel();
  const T* x =
      select::stage_rows<T>(p.plan.staging, gate.x, seat.row, gate.rows, gate.cols, p.plan.lane_shift, seat.shared);
  const auto best = select::best_elements<T, kSlots, false>(x, gate.cols, gate.k, seat.lane, seat.lanes);
  Scorer scorer{gate.score};
  if (gate.score == RouterScore::softmax) {
    scorer.maximum = Rank::value(best.keys[0]);
    if (p.needs_row_sum()) {
      ExpSum<> total = Scorer::part_of(x, gate.cols, seat.lane, seat.lanes);
      total.reduce_lanes(seat.lanes);
      scorer.normalise(total);
    }
  }
  if (!is_shared_out<kSlots>(p) && (seat.lane != 0 || seat.row >= gate.rows)) return;
  int ids[kSlots];
  float logits[kSlots];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    ids[i] = scorer.is_void() ? i : Rank::index(best.keys[i]);
    logits[i] = Rank::value(best.keys[i]);
  }
  write_gate(p, seat, scorer, ids, logits);
}

}  // namespace warpgauge::router
