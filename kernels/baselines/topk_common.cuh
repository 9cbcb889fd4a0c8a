// What follows selection in both top-k baselines, with a warp per row.
#pragma once

#include "baselines/support.cuh"
#include "topk/shared.cuh"

namespace warpgauge::baselines {

// Writes the row's results, given the key that exactly k columns reach.
template <class T>
__device__ void write_selection(const TopkForward& p, int64_t row, typename Ranking<T>::Key threshold) {
  const T* x = static_cast<const T*>(p.x) + row * p.x_stride;
  T* y_vals = static_cast<T*>(p.out.y_vals) + row * p.k;
  int16_t* y_indx = p.out.y_indx + row * p.k;
  uint32_t* words = p.out.bitmatrix + row;
  const int64_t word_stride = round_up(p.rows, 32);
  const bool valid = row < topk::count_valid(p.n_rows, p.rows);
  const bool selects = valid && p.given_indices == nullptr;
  for (int first = 0, before = 0; first < p.cols; first += kWarp) {
    const int col = first + lane_id();
    const bool selected = selects && col < p.cols && Ranking<T>::key(x[col], col) >= threshold;
    const unsigned votes = __ballot_sync(kAllLanes, selected);
    if (selected) y_indx[before + __popc(votes & lanes_below())] = col;
    if (lane_id() == 0) words[first / 32 * word_stride] = votes;
    before += __popc(votes);
  }
  __syncwarp();
  for (int place = lane_id(); place < p.k && !selects; place += kWarp) {
    const int col = y_indx[place] = valid ? p.given_indices[row * p.k + place] : -1;
    if (valid)
      atomicOr(&words[col / 32 * word_stride], 1U << col % 32);
    else
      y_vals[place] = 0.0F;
  }
  if (!valid) return;
  float maximum = -INFINITY;
  float sum = 0;
  for (int place = lane_id(); place < p.k; place += kWarp) maximum = fmaxf(maximum, x[y_indx[place]]);
  maximum = lanes_max(maximum);
  for (int place = lane_id(); place < p.k; place += kWarp) sum += expf(float(x[y_indx[place]]) - maximum);
  sum = lanes_sum(sum);
  for (int place = lane_id(); place < p.k; place += kWarp) {
    const float value = x[y_indx[place]];
    y_vals[place] = p.apply_softmax ? expf(value - maximum) / sum : value;
  }
}

// Writes the selected elements of a row of dx. `sum` adds a value up over the warp.
template <class T, class Sum>
__device__ void scatter_gradient(const TopkBackward& p, int64_t row, Sum sum) {
  if (row >= topk::count_valid(p.n_rows, p.rows)) return;
  const T* x = static_cast<const T*>(p.x) + row * p.x_stride;
  const T* dy = static_cast<const T*>(p.dy_vals) + row * p.k;
  const int16_t* y_indx = p.y_indx + row * p.k;
  float maximum = -INFINITY;
  for (int place = lane_id(); place < p.k; place += kWarp) maximum = fmaxf(maximum, x[y_indx[place]]);
  maximum = lanes_max(maximum);
  const auto weight = [&](int place) { return expf(float(x[y_indx[place]]) - maximum); };
  float total = 0;
  float dot = 0;
  for (int place = lane_id(); place < p.k; place += kWarp) {
    total += weight(place);
    dot += weight(place) * float(dy[place]);
  }
  total = sum(total);
  dot = sum(dot) / total;
  for (int place = lane_id(); place < p.k; place += kWarp) {
    static_cast<T*>(p.dx)[row * p.cols + y_indx[place]] =
        p.apply_softmax ? weight(place) / total * (float(dy[place]) - dot) : float(dy[place]);
  }
}

}  // namespace warpgauge::baselines
