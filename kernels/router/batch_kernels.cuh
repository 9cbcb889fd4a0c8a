// The gate of many rows, with a few lanes per row and top-k's sorting networks.
//
// Without bias and groups, the plain kernel selects on the logits as they are, and scores only the k that it chose. The
// keyed kernel first writes fp32 keys to shared memory, and strikes out the groups that do not stay.
#pragma once

#include "router/problem.cuh"
#include "topk/network_selection.cuh"

namespace warpgauge::router {

using topk::Group;
using topk::kGroup;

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
};

// Calls `visit(first column, group)` for this lane's share of a row.
template <class T, bool kRagged, class Visit>
__device__ void for_each_group(const T* x, int cols, const Seat& seat, Visit visit) {
  constexpr int kInFlight = kRagged ? 1 : 8 / sizeof(T);
  const int groups = (cols + kGroup - 1) / kGroup;
#pragma unroll 1
  for (int first = seat.lane; first < groups; first += kInFlight * seat.lanes) {
    Group<T, kRagged> loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      loaded[i] = Group<T, kRagged>::load(x, min(first + i * seat.lanes, groups - 1), cols);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * seat.lanes < groups) visit((first + i * seat.lanes) * kGroup, loaded[i]);
    }
  }
}

template <class T, bool kRagged>
__device__ void normalise(Scorer& scorer, const T* x, int cols, const Seat& seat) {
  softmax::Forward<T> total;
  for_each_group<T, kRagged>(x, cols, seat, [&](int, const auto& group) {
#pragma unroll
    for (const Vector<T>& part : group.parts) total.add({{part}});
  });
  scorer.normalise(total, seat.lanes);
}

// `values` are the logits of `ids`. Only a row's first lane calls this.
template <int kSlots>
__device__ void write_gate(const Problem& p, int64_t row, const Scorer& scorer, int (&ids)[kSlots],
                           float (&values)[kSlots]) {
  const RouterGate& gate = p.args.gate;
  const bool valid = row < topk::count_valid(gate.n_rows, gate.rows);
  scorer.apply(values);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) sum += i < gate.k ? values[i] : 0;
  const float factor = p.factor(sum);
  topk::Packed<float, kSlots> weights;
  topk::Packed<int, kSlots> chosen;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    weights.of[i] = valid ? values[i] * factor : 0;
    chosen.of[i] = valid ? ids[i] : -1;
  }
  if (p.packed) {
    reinterpret_cast<topk::Packed<float, kSlots>*>(p.args.weights)[row] = weights;
    reinterpret_cast<topk::Packed<int, kSlots>*>(p.args.ids)[row] = chosen;
    return;
  }
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    if (i >= gate.k) break;
    p.args.weights[row * gate.k + i] = weights.of[i];
    p.args.ids[row * gate.k + i] = chosen.of[i];
  }
}

template <class T, int kSlots>
__global__ void __launch_bounds__(128) plain_kernel(const __grid_constant__ Problem p) {
  using Rank = Ranking<T>;
  const RouterGate& gate = p.args.gate;
  const Seat seat(p.plan);
  await_previous_kernel();
  const T* x =
      topk::stage_rows<T>(p.plan.staging, gate.x, seat.row, gate.rows, gate.cols, p.plan.lane_shift, seat.shared);
  const auto best = topk::best_elements<T, kSlots, false>(x, gate.cols, gate.k, seat.lane, seat.lanes);
  Scorer scorer{gate.score};
  if (gate.score == RouterScore::softmax) {
    scorer.maximum = Rank::value(best.keys[0]);
    if (p.needs_row_sum()) normalise<T, false>(scorer, x, gate.cols, seat);
  }
  if (seat.lane != 0 || seat.row >= gate.rows) return;
  int ids[kSlots];
  float logits[kSlots];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    ids[i] = scorer.is_void() ? i : Rank::index(best.keys[i]);
    logits[i] = Rank::value(best.keys[i]);
  }
  write_gate(p, seat.row, scorer, ids, logits);
}

template <class T, bool kRagged>
__device__ void write_keys(const Problem& p, const Seat& seat, int64_t row, Scorer& scorer) {
  const RouterGate& gate = p.args.gate;
  const T* x = static_cast<const T*>(gate.x) + row * gate.x_stride;
  if (gate.score == RouterScore::softmax) normalise<T, kRagged>(scorer, x, gate.cols, seat);
  for_each_group<T, kRagged>(x, gate.cols, seat, [&](int col, const auto& group) {
    Group<float, kRagged> biases{};
    if (p.args.bias != nullptr) biases = Group<float, kRagged>::load(p.args.bias, col / kGroup, gate.cols);
    float keys[kGroup], bias[kGroup];
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      keys[i] = group[i];
      bias[i] = biases[i];
    }
    scorer.make_keys(keys, p.args.bias != nullptr, bias);
#pragma unroll
    for (int first = 0; first < kGroup; first += 4) {
      Vector<float>::from([&](int i) {
        return kRagged && col + first + i >= gate.cols ? -INFINITY : keys[first + i];
      }).store(seat.shared + 4 * (col + first));
    }
  });
}

// Calls `visit(keys, count)` on a group, four keys at a time if it can. Lanes start at different places, and so banks.
template <class Visit>
__device__ void for_each_run(float* group, int size, int lane, Visit visit) {
  if (size % 4 != 0) {
    for (int at = 0; at < size; ++at) visit(group + at, std::false_type{});
    return;
  }
  int at = 8 * lane < size ? 8 * lane : 0;
#pragma unroll 4
  for (int left = size; left > 0; left -= 4, at = at + 4 < size ? at + 4 : 0) visit(group + at, std::true_type{});
}

__device__ inline void strike_out_groups(const Problem& p, const Seat& seat) {
  const int size = p.plan.group_size;
  float* keys = reinterpret_cast<float*>(seat.shared);
  int* group_keys = reinterpret_cast<int*>(keys + round_up(p.args.gate.cols, kGroup));
  for (int group = seat.lane; group < p.args.groups; group += seat.lanes) {
    BestTwo best;
    for_each_run(keys + group * size, size, seat.lane, [&](const float* run, auto is_vector) {
      if constexpr (!decltype(is_vector)::value) return best.add(*run);
      const auto four = Vector<float>::load(run);
#pragma unroll
      for (int i = 0; i < 4; ++i) best.add(four[i]);
    });
    group_keys[group] = Ranking<float>::ordered(__float_as_uint(best.group_key(p.args.bias != nullptr, size)));
  }
  __syncwarp();
  for (int group = seat.lane; group < p.args.groups; group += seat.lanes) {
    const int mine = group_keys[group];
    int ahead = 0;
#pragma unroll 4
    for (int other = 0; other < p.args.groups; ++other)
      ahead += group_keys[other] > mine || (group_keys[other] == mine && other < group);
    if (ahead < p.args.groups_kept) continue;
    for_each_run(keys + group * size, size, seat.lane, [](float* run, auto is_vector) {
      if constexpr (decltype(is_vector)::value)
        Vector<float>::from([](int) { return -INFINITY; }).store(run);
      else
        *run = -INFINITY;
    });
  }
  __syncwarp();
}

// Calls `body` with a value of the element type.
template <class Body>
__device__ void with_element(DType dtype, Body body) {
  if (dtype == DType::bf16)
    body(__nv_bfloat16{});
  else if (dtype == DType::fp16)
    body(__half{});
  else
    body(float{});
}

template <int kSlots>
__global__ void __launch_bounds__(128) keyed_kernel(const __grid_constant__ Problem p) {
  const RouterGate& gate = p.args.gate;
  const Seat seat(p.plan);
  const int64_t row = min(seat.row, gate.rows - 1);
  await_previous_kernel();
  Scorer scorer{gate.score};
  with_element(gate.dtype, [&]<class T>(T) {
    p.plan.ragged ? write_keys<T, true>(p, seat, row, scorer) : write_keys<T, false>(p, seat, row, scorer);
  });
  __syncwarp();
  if (p.args.groups > 1) strike_out_groups(p, seat);
  const auto best = topk::best_elements<float, kSlots, false>(reinterpret_cast<const float*>(seat.shared), gate.cols,
                                                              gate.k, seat.lane, seat.lanes);
  if (seat.lane != 0 || seat.row >= gate.rows) return;
  int ids[kSlots];
  float logits[kSlots];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) ids[i] = i < gate.k ? Ranking<float>::index(best.keys[i]) : 0;
  // Taking the bias off a key would lose a small score's digits.
  with_element(gate.dtype, [&]<class T>(T) {
#pragma unroll
    for (int i = 0; i < kSlots; ++i) logits[i] = static_cast<const T*>(gate.x)[row * gate.x_stride + ids[i]];
  });
  write_gate(p, row, scorer, ids, logits);
}

}  // namespace warpgauge::router
