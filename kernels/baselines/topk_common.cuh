// What the top-k baselines share: all that follows selection, with a warp per row, and a column's list of positions.
#pragma once

#include "baselines/support.cuh"
#include "topk/selection.cuh"

namespace warpgauge::baselines {

__device__ inline void store_index(const TopkOutputs& out, int64_t at, int col) {
  if (out.y_indx != nullptr)
    out.y_indx[at] = col;
  else
    out.y_indx32[at] = col;
}

// Calls `body(T, Rank)` with the shortest keys that can hold a column.
template <class Body>
Status with_ranking(const TopkForward& p, Body body) {
  return with_type(p.dtype, [&]<class T>(T) {
    return p.cols <= kTopkMostCols ? body(T{}, Ranking<T>{}) : body(T{}, Ranking<float, 31>{});
  });
}

__host__ __device__ inline select::Indices given_of(const TopkForward& p) {
  return {p.given_indices, p.given_indices32};
}

// Writes the row's results, given the key that its selected columns reach.
template <class T, class Rank>
__device__ void write_selection(const TopkForward& p, int64_t row, typename Rank::Key threshold) {
  const T* x = static_cast<const T*>(p.x) + row * p.x_stride;
  T* y_vals = static_cast<T*>(p.out.y_vals) + row * p.k;
  uint32_t* words = p.out.bitmatrix + row;
  const int64_t word_stride = round_up(p.rows, 32);
  const int length = topk::length_of(p, row);
  const bool selects = !given_of(p).exist();
  int used = 0;
  for (int64_t first = 0; first < p.cols; first += kWarp) {
    const int col = first + lane_id();
    const bool selected = selects && col < length && Rank::key(x[col], col) >= threshold;
    const unsigned votes = __ballot_sync(kAllLanes, selected);
    if (selected) store_index(p.out, row * p.k + used + __popc(votes & lanes_below()), col);
    if (lane_id() == 0) words[first / 32 * word_stride] = votes;
    used += __popc(votes);
  }
  __syncwarp();
  for (int place = used + lane_id(); place < p.k; place += kWarp) {
    const int col = selects || given_of(p)[row * p.k + place] >= length ? -1 : given_of(p)[row * p.k + place];
    store_index(p.out, row * p.k + place, col);
    if (col >= 0) atomicOr(&words[col / 32 * word_stride], 1U << col % 32);
  }
  __syncwarp();
  const auto col_at = [&](int place) { return select::Indices{p.out.y_indx, p.out.y_indx32}[row * p.k + place]; };
  const auto value_at = [&](int place) { return col_at(place) < 0 ? -INFINITY : float(x[col_at(place)]); };
  float maximum = -INFINITY;
  float sum = 0;
  for (int place = lane_id(); place < p.k; place += kWarp) maximum = fmaxf(maximum, value_at(place));
  maximum = lanes_max(maximum);
  for (int place = lane_id(); place < p.k; place += kWarp) sum += expf(value_at(place) - maximum);
  sum = lanes_sum(sum);
  for (int place = lane_id(); place < p.k; place += kWarp) {
    const float value = value_at(place);
    y_vals[place] = col_at(place) < 0 ? 0.0F : p.apply_softmax ? expf(value - maximum) / sum : value;
  }
}

// Writes the selected elements of a row of dx. `sum` adds a value up over the warp.
template <class T, class Sum>
__device__ void scatter_gradient(const TopkBackward& p, int64_t row, Sum sum) {
  if (row >= select::count_valid(p.n_rows, p.rows)) return;
  const T* x = static_cast<const T*>(p.x) + row * p.x_stride;
  const T* dy = static_cast<const T*>(p.dy_vals) + row * p.k;
  const auto col_at = [&](int place) { return select::Indices{p.y_indx, p.y_indx32}[row * p.k + place]; };
  float maximum = -INFINITY;
  bool descends = false;
  for (int place = lane_id(); place < p.k; place += kWarp) {
    if (col_at(place) >= 0) maximum = fmaxf(maximum, x[col_at(place)]);
    descends = descends || (place > 0 && col_at(place - 1) >= col_at(place));
  }
  maximum = lanes_max(maximum);
  const bool may_repeat = __any_sync(kAllLanes, descends);
  const auto weight = [&](int place) { return expf(float(x[col_at(place)]) - maximum); };
  float total = 0;
  float dot = 0;
  for (int place = lane_id(); place < p.k; place += kWarp) {
    if (col_at(place) < 0) continue;
    total += weight(place);
    dot += weight(place) * float(dy[place]);
  }
  total = sum(total);
  dot = sum(dot) / total;
  for (int place = lane_id(); place < p.k; place += kWarp) {
    if (col_at(place) < 0) continue;
    float gradient = 0;
    for (int other = may_repeat ? 0 : place; other < (may_repeat ? p.k : place + 1); ++other) {
      if (col_at(other) == col_at(place))
        gradient += p.apply_softmax ? weight(other) / total * (float(dy[other]) - dot) : float(dy[other]);
    }
    static_cast<T*>(p.dx)[row * p.cols + col_at(place)] = gradient;
  }
}

// Each warp of the block scans a stretch of the indices twice: to count, and to call `visit(position, place)` for those
// that are `col`. With `after_smaller`, places start after all smaller columns. Returns the column's count.
template <class Visit>
__device__ int list_positions(select::Indices indices, int64_t count, int col, Visit visit,
                              bool after_smaller = false) {
  __shared__ int matches[kThreads / kWarp];
  const int64_t stretch = round_up(ceil_div(count, kThreads / kWarp), kWarp);
  const auto index_at = [&](int64_t at) { return at < count ? indices[at] : -1; };
  const int64_t first = warp_id() * stretch + lane_id();
  int smaller = 0;
  int equal = 0;
  for (int64_t at = first; at < first + stretch; at += kWarp) {
    smaller += after_smaller && index_at(at) >= 0 && index_at(at) < col;
    equal += index_at(at) == col;
  }
  equal = lanes_sum(equal);
  if (lane_id() == 0) matches[warp_id()] = equal;
  int place = block_reduce(smaller, [](int one, int other) { return one + other; });
  int total = 0;
  for (int warp = 0; warp < kThreads / kWarp; ++warp) {
    place += warp < warp_id() ? matches[warp] : 0;
    total += matches[warp];
  }
  for (int64_t at = first; at < first + stretch; at += kWarp) {
    const unsigned votes = __ballot_sync(kAllLanes, index_at(at) == col);
    if (index_at(at) == col) visit(at, place + __popc(votes & lanes_below()));
    place += __popc(votes);
  }
  return total;
}

}  // namespace warpgauge::baselines
