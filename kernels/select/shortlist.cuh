// The k best of a row of 32-bit costs in shared memory, for k up to 32, with a few lanes per row.
//
// The costs fall into a few times k cells, and the k-th best of the cells' best is a limit that little more than k of
// them meet. Only those are ranked, each by counting the ones ahead of it.
//
// A coarse row has only the best cost of every four positions. Those that meet the limit are then worked out again.
#pragma once

#include "select/best_two.cuh"
#include "select/network_selection.cuh"
#include "select/ptx.cuh"

namespace warpgauge::select {

// A cost above its position, so that no two are equal.
using Entry = uint64_t;
inline constexpr Entry kNoEntry = UINT64_MAX;

__device__ inline Entry entry_of(uint32_t cost, unsigned position) { return Entry{cost} << 32 | position; }
__device__ inline int position_of(Entry entry) { return static_cast<int>(entry); }

// How many of the entries are ahead of each of `own`. They are read in pairs.
template <int kOwn>
__device__ Packed<uint32_t, kOwn> places_among(const Entry* entries, int count, const Entry (&own)[kOwn]) {
  Packed<uint32_t, kOwn> places{};
#pragma unroll 1
  for (int at = 0; at < count; at += 2) {
    const auto pair = *reinterpret_cast<const Packed<Entry, 2>*>(entries + at);
#pragma unroll
    for (int i = 0; i < 2 * kOwn; ++i) add_if_below(places.of[i % kOwn], 1, pair.of[i / kOwn], own[i % kOwn]);
  }
  return places;
}

class Shortlist {
 public:
  using Quad = Vector<float>;

  // Neighbouring lanes have neighbouring rows, whose places start in different banks.
  __device__ Shortlist(const ShortlistPlan& plan, char* shared)
      : plan_(plan),
        lane_(lane_id() >> (5 - plan.lane_shift)),
        row_(warp_id() * warp_rows() + (lane_id() & (warp_rows() - 1))),
        memory_(shared + row_ * plan.pitch) {}

  __device__ int lanes() const { return 1 << plan_.lane_shift; }
  __device__ int lane() const { return lane_; }
  __device__ int row() const { return row_; }  // Of the block.
  __device__ int warp_rows() const { return kWarp >> plan_.lane_shift; }

  // Over this many neighbours among the row's lanes.
  template <class Value, class Combine>
  __device__ Value reduce(Value value, int count, Combine combine) const {
#pragma unroll 1
    for (int step = warp_rows(); step < count * warp_rows(); step *= 2) {
      auto words = bit_cast<Packed<uint32_t, sizeof(Value) / 4>>(value);
      for (uint32_t& word : words.of) word = __shfl_xor_sync(kAllLanes, word, step);
      value = combine(value, bit_cast<Value>(words));
    }
    return value;
  }
  __device__ float sum(float own) const {
    return reduce(own, lanes(), [](float one, float other) { return one + other; });
  }

  // Copies the warp's rows of `cols` elements to `to`, which lies in this row's place, and fills up to `end` with -inf.
  // Rows past the last repeat it, so that their lanes can take part.
  template <class T>
  __device__ void stage(const T* x, int64_t stride, int64_t row, int64_t rows, int cols, int end, T* to) const {
    const int above = row_ & (warp_rows() - 1);
    const int64_t first = min(row - above, rows - 1);
    const int last = min(rows - 1 - first, int64_t{kWarp});
    const char* from = reinterpret_cast<const char*>(x + first * stride);
    char* const first_place = reinterpret_cast<char*>(to) - above * plan_.pitch;
    const auto copy = [&](auto unit) {
#pragma unroll 1
      for (int at = sizeof unit * lane_id(); at < plan_.copied_bytes; at += sizeof unit * kWarp) {
        const char* source = from + at;
#pragma unroll 4
        for (int own = 0; own < warp_rows(); source += own++ < last ? stride * sizeof(T) : 0)
          __pipeline_memcpy_async(first_place + own * plan_.pitch + at, source, sizeof unit);
      }
    };
    plan_.unit == 16 ? copy(uint4()) : plan_.unit == 8 ? copy(uint2()) : copy(0U);
    __pipeline_commit();
#pragma unroll 1
    for (int col = plan_.copied_bytes / sizeof(T) + lane_; col < end; col += lanes())
      to[col] = col < cols ? x[min(row, rows - 1) * stride + col] : T(-INFINITY);
    __pipeline_wait_prior(0);
    __syncwarp();
  }

  __device__ uint32_t* costs() const { return reinterpret_cast<uint32_t*>(memory_); }
  // The lanes take the quads of costs in turn.
  __device__ char* own_quad(int quad) const { return memory_ + 16 * lane_ + quad * plan_.step_bytes; }
  // The caller's until `select`.
  __device__ Entry* spare() const { return reinterpret_cast<Entry*>(memory_ + plan_.lists_at); }
  // The caller's throughout.
  __device__ char* own_memory() const { return memory_ + plan_.own_at; }
  // What `select` has chosen, best first.
  __device__ Entry* chosen() const { return spare() + plan_.capacity; }

  // At least k positions must cost less than kNever. If the row is coarse, `refine(first position)` gives the costs of
  // four, and its own may be off by `error`. It then fails if that leaves too many. The whole warp calls this.
  template <class Refine>
  __device__ bool select(int k, bool is_coarse, Refine refine, float error = 0) const {
    const uint32_t least = min(plan_.cells == 8    ? limit<8>(k)
                               : plan_.cells == 16 ? limit<16>(k)
                                                   : limit<32>(k),
                               kNever - 1);
    // The true cost of k positions is within the first, and those that are so good seem within the second.
    const uint32_t surely_met = worse_by(error, least), cost = worse_by(error, surely_met);
    const int shift = is_coarse ? 2 : 0;
    Entry beyond = entry_of(surely_met + 1, 0);
    int found = collect(
        shift, [&](uint32_t& marks, uint32_t bit, uint32_t own, int) { add_if_below(marks, bit, own, cost + 1); });
    if (error > 0 && __any_sync(kAllLanes, found > plan_.capacity)) return false;
    // Ties can overfill the list. The first of them win, and after that the list's own k-th best is a tighter limit.
    for (bool has_many_ties = __any_sync(kAllLanes, found > 2 * plan_.capacity);; has_many_ties = false) {
      if (has_many_ties) {
        beyond = entry_of(least, end_of_first(k, least) << shift);
      } else {
        if (is_coarse) found = refine_list(found, beyond, refine);
        rank(found, k);
        if (!__any_sync(kAllLanes, found > plan_.capacity)) return true;
        if (error > 0) return false;
        beyond = chosen()[k - 1] + 1;
      }
      found = collect(shift, [&](uint32_t& marks, uint32_t bit, uint32_t own, int at) {
        add_if_below(marks, bit, entry_of(own, at << shift), beyond);
      });
    }
  }

 private:
  __device__ int& count() const { return *reinterpret_cast<int*>(memory_ + plan_.count_at); }
  __device__ int index_of(int quad, int i) const { return 4 * ((quad << plan_.lane_shift) + lane_) + i; }

  // Also by what rounding may have added to the error.
  __device__ static uint32_t worse_by(float error, uint32_t cost) {
    const float value = value_of(cost);
    return error == 0 ? cost : max(cost, cost_of(value - fmaf(fabsf(value), 0x1p-21F, error)));
  }

  template <int kCells>
  __device__ uint32_t limit(int k) const {
    Best<uint32_t, kCells> cells(kNever);
#pragma unroll 1
    for (int first = 0; first < plan_.quads; first += kCells / 4) {
#pragma unroll
      for (int quad = 0; quad < kCells / 4; ++quad) {
        if (quad % 2 == 0 && quad > 0 && first + quad >= plan_.quads) break;
        const Quad costs = Quad::load(own_quad(first + quad));
#pragma unroll
        for (int i = 0; i < 4; ++i) cells.keys[4 * quad + i] = min(cells.keys[4 * quad + i], costs.words[i]);
      }
    }
#pragma unroll
    for (uint32_t& cell : cells.keys) cell = ~cell;
    sort(cells.keys);
    keep_largest_of_lanes(cells.keys, kWarp, warp_rows());
    return ~cells.at(k - 1);
  }

  // An index that follows the first k costs of at most `most`, or all of them.
  __device__ int end_of_first(int k, uint32_t most) const {
    int end = index_of(plan_.quads, 0), seen = 0;
#pragma unroll 1
    for (int quad = 0; quad < plan_.quads; ++quad) {
      const Quad costs = Quad::load(own_quad(quad));
      int in_all = 0;
#pragma unroll
      for (const uint32_t cost : costs.words) in_all += cost <= most ? 1 : 0;
      int through_own = in_all;
#pragma unroll 1
      for (int step = warp_rows(); step < kWarp; step *= 2) {
        const int others = __shfl_xor_sync(kAllLanes, in_all, step);
        in_all += others, through_own += (lane_id() & step) != 0 ? others : 0;
      }
      if (seen + through_own >= k) end = min(end, index_of(quad, 4));
      seen += in_all;
    }
    return reduce(end, lanes(), [](int one, int other) { return min(one, other); });
  }

  // Lists the costs that `mark(marks, bit, cost, index)` picks, in any order, and returns their number.
  template <class Mark>
  __device__ int collect(int shift, Mark mark) const {
    __syncwarp();
    if (lane_ == 0) count() = 0;
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < plan_.quads; first += 8) {
      uint32_t marks = 0;
#pragma unroll
      for (int quad = 0; quad < 8; ++quad) {
        if (quad % 2 == 0 && quad > 0 && first + quad >= plan_.quads) break;
        const Quad costs = Quad::load(own_quad(first + quad));
#pragma unroll
        for (int i = 0; i < 4; ++i) mark(marks, 1U << (4 * quad + i), costs.words[i], index_of(first + quad, i));
      }
#pragma unroll 1
      for (int at = atomicAdd(&count(), __popc(marks)); marks != 0 && at < plan_.capacity; marks &= marks - 1, ++at) {
        const unsigned bit = __ffs(marks) - 1, index = index_of(first + bit / 4, bit % 4);
        spare()[at] = entry_of(costs()[index], index << shift);
      }
    }
    __syncwarp();
    return count();
  }

  // Each quad's best takes its place in the list. Seldom does another of the four join it.
  template <class Refine>
  __device__ int refine_list(int found, Entry beyond, Refine refine) const {
    __syncwarp();
#pragma unroll 1
    for (int own = lane_; own < min(found, plan_.capacity); own += lanes()) {
      const int first = position_of(spare()[own]);
      Quad quad = refine(first);
      uint32_t(&costs)[4] = quad.words;
      const auto first_with = [&](uint32_t cost) {
        return costs[0] == cost ? 0 : costs[1] == cost ? 1 : costs[2] == cost ? 2 : 3;
      };
      const BestTwo two = BestTwo::of_four(costs);
      const int best = first_with(two.first);
      spare()[own] = entry_of(two.first, first + best);
      if (two.second > beyond >> 32) continue;
      uint32_t others = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) add_if_below(others, 1U << i, entry_of(costs[i], first + i), beyond);
      others &= ~(1U << best);
#pragma unroll 1
      for (int at = atomicAdd(&count(), __popc(others)); others != 0 && at < plan_.capacity;
           others &= others - 1, ++at) {
        const int i = __ffs(others) - 1;
        spare()[at] = entry_of(i == 0 ? costs[0] : i == 1 ? costs[1] : i == 2 ? costs[2] : costs[3], first + i);
      }
    }
    __syncwarp();
    return count();
  }

  __device__ void rank(int found, int k) const {
    Entry* const list = spare();
    constexpr int kOwn = 3;
    const int listed = min(found, plan_.capacity);
    if (lane_ == 0 && listed % 2 != 0) list[listed] = kNoEntry;
    __syncwarp();
#pragma unroll 1
    for (int first = kOwn * lane_; first < listed; first += kOwn * lanes()) {
      Entry own[kOwn];
#pragma unroll
      for (int i = 0; i < kOwn; ++i) own[i] = list[min(first + i, listed - 1)];
      const auto places = places_among(list, listed, own);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        if (places.of[i] < static_cast<unsigned>(k)) chosen()[places.of[i]] = own[i];
      }
    }
    __syncwarp();
  }

  const ShortlistPlan& plan_;
  const int lane_, row_;
  char* const memory_;
};

}  // namespace warpgauge::select
