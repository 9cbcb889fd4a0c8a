// The elements of a block's part of a row that lie above a threshold, in a list for each warp.
//
// In one step each thread reads one vector. So the warps' lists fill evenly even where the large values are
// neighbours, and each list is in the order of the columns.
#pragma once

#include <bit>

#include "topk/row_part.cuh"

namespace warpgauge::topk {

template <class T>
class Candidates {
 public:
  // `offsets` has kFilterRoom entries for each warp. The rest of its shared memory is that of a HeldRow's runs.
  __device__ Candidates(const RowPart<T>& part, uint16_t* offsets)
      : part_(part), offsets_(offsets), whole_steps_(steps_below(part.whole_vectors() - (kWarp - 1))) {}

  // Those in which this warp has something to read.
  __device__ int steps() const { return steps_below(part_.vectors()); }

  // Adds what some steps have above the threshold. NaN is above all, and all is above a threshold of NaN.
  // Few vectors hold a candidate, so they are only queued at first.
  __device__ void gather(int step, int end, float threshold) {
    int queued = 0, most_steps = kParts;
#pragma unroll 1
    while (step < end && !overflow()) {
      Vector<T> loaded[kParts];
      const int first_step = step, queued_before = queued, read = load(loaded, step, min(end, step + most_steps));
      // What the queue has no room for is read again. A branch would make each ballot wait for the one before.
      int wanted = queued;
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const bool holds_one = i < read && passes(largest(RowPart<T>::tops_of(loaded[i])), threshold);
        const unsigned holders = __ballot_sync(kAllLanes, holds_one);
        const int place = wanted + __popc(holders & lanes_below());
        wanted += __popc(holders);
        if (holds_one && wanted <= kQueued) {
          loaded[i].store(&lists(warp_).queue[place]);
          lists(warp_).numbers[place] = (first_step + i) * kWarp + lane_id();
        }
        if (wanted <= kQueued) queued = wanted, step += i < read ? 1 : 0;
      }
      // So where candidates are dense, it reads fewer steps at a time.
      most_steps = wanted > kQueued ? step - first_step : min(2 * most_steps, kParts);
      // Draining waits for as long as twice as many again would fit.
      if (wanted + 2 * (wanted - queued_before) > kQueued || queued > kWarp || step >= end)
        drain(queued, threshold), queued = 0;
    }
  }

  __device__ int warp() const { return warp_; }

  // These are of this warp's list, and `top` is of this lane's share in it.
  __device__ bool overflow() const { return count_ > kFilterRoom; }
  __device__ int count() const { return count_; }
  __device__ T top() const { return largest(tops_); }
  __device__ T value(int at) const { return lists(warp_).values[at]; }
  __device__ int step_of(int at) const { return offsets_[warp_ * kFilterRoom + at] / kStripe; }
  __device__ int position_of(int at) const { return warp_ * kSpacing + at; }

  __device__ float value_at(unsigned position) const { return lists(position / kSpacing).values[position % kSpacing]; }
  // Counted from the start of the part's first vector.
  __device__ int element_at(unsigned position) const {
    const unsigned warp = position / kSpacing, offset = offsets_[warp * kFilterRoom + position % kSpacing];
    return offset / kStripe * blockDim.x * kSize + warp * kStripe + offset % kStripe;
  }

  // Two numbers for each step, in the place of a warp's queue once it has gathered.
  using StepTables = int[2][kMostFilterSteps];
  __device__ static StepTables& step_tables(int warp) { return lists(warp).step_tables; }

 private:
  static constexpr int kParts = RowPart<T>::kParts, kSize = RowPart<T>::kSize;
  static constexpr unsigned kStripe = kWarp * kSize;                          // A warp's elements in one step.
  static constexpr unsigned kSpacing = std::bit_ceil(unsigned{kFilterRoom});  // Of the warps' positions.
  static constexpr int kQueued = 2 * kWarp;

  struct alignas(16) Lists {
    union {
      Vector<T> queue[kQueued];  // The vectors that hold some candidate.
      StepTables step_tables;
    };
    uint16_t numbers[kQueued];  // Of the queued vectors, among this warp's.
    T values[kFilterRoom];
  };
  static_assert(sizeof(Lists) <= kWarp * kRunBytes && kMostFilterSteps * kStripe <= 1 << 16);

  __device__ static Lists& lists(int warp) { return dynamic_shared<Lists>()[warp]; }
  __device__ static bool passes(float value, float threshold) { return !(value <= threshold); }
  __device__ static T largest(uint32_t tops) { return Vector<T>{{RowPart<T>::top_of(tops)}}.element(0); }

  // Those in which this warp's first vector is below `end`.
  __device__ int steps_below(int end) const { return uniform(filter_steps(max(end - warp_ * kWarp, 0), blockDim.x)); }

  // Returns how many steps it has read. One that holds an end of the row comes alone.
  __device__ int load(Vector<T> (&loaded)[kParts], int step, int end) const {
    const int own = step * blockDim.x + threadIdx.x;
    const int whole = step == 0 && warp_ == 0 && part_.lead > 0 ? 0 : min(end, whole_steps_) - step;
    const T* from = part_.address(own);
#pragma unroll
    for (int i = 0; i < kParts; ++i, from += blockDim.x * kSize)
      loaded[i] = i < whole ? Vector<T>::load_once(from) : RowPart<T>::lowest();
    if (whole > 0) return min(whole, kParts);
    const int col = own * kSize - part_.lead;
    loaded[0] = Vector<T>::gather(part_.x + col, -col, part_.length - col, -INFINITY);
    return 1;
  }

  // Each lane takes one vector at a time.
  __device__ void drain(int queued, float threshold) {
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < queued; first += kWarp) {
      const int own = min(first + lane_id(), queued - 1), number = lists(warp_).numbers[own];
      const Vector<T> vector = Vector<T>::load(&lists(warp_).queue[own]);
      tops_ = RowPart<T>::larger(tops_, RowPart<T>::tops_of(vector));
      unsigned passing = 0;
#pragma unroll
      for (int at = 0; at < kSize; ++at) passing |= passes(vector[at], threshold) ? 1U << at : 0;
      if (number == 0 && warp_ == 0) passing &= ~0U << part_.lead;  // Those lie before the row.
      if (first + lane_id() >= queued) passing = 0;
      const int through = lanes_running_sum(__popc(passing));
      int place = count_ + through - __popc(passing);
      count_ += __shfl_sync(kAllLanes, through, kWarp - 1);
      if (overflow()) break;
#pragma unroll
      for (int at = 0; at < kSize; ++at) {
        if ((passing & 1U << at) == 0) continue;
        lists(warp_).values[place] = vector.element(at);
        offsets_[warp_ * kFilterRoom + place++] = number * kSize + at;
      }
    }
    __syncwarp();
  }

  const RowPart<T>& part_;
  uint16_t* const offsets_;
  const int warp_ = uniform_warp_id(), whole_steps_;
  int count_ = 0;
  uint32_t tops_ = RowPart<T>::lowest().words[0];
};

}  // namespace warpgauge::topk
