// The gate of many short rows with a bias or groups. Each row has one lane, so no step is done twice.
//
// One pass keeps the best key of every quad of columns, and each group's two best. The k best keys lie in the k best
// quads of the groups that stay, and only those finalists are worked out again. A second warp may share the work on
// the keys of the same rows.
#pragma once

#include "router/lane_choice.cuh"
#include "router/plain_kernel.cuh"

namespace warpgauge::router {

// Without a bias the logits are the keys, and kScore is not used.
template <class T, bool kBiased, RouterScore kScore, int kWarps>
class LaneRow {
 public:
  __device__ explicit LaneRow(const Problem& p)
      : p_(p),
        gate_(p.args.gate),
        plan_(p.plan.lane),
        seat_(p.plan, int64_t{blockIdx.x} * kWarp, lane_id()),
        x_(reinterpret_cast<const T*>(seat_.shared)),
        merits_{kWarp * p.plan.staging.pitch + 4 * lane_id()},
        scorer_{kBiased ? kScore : gate_.score} {}

  __device__ void run() {
    const int64_t later = seat_.row + plan_.rows_ahead;
    if (plan_.rows_ahead > 0 && threadIdx.x == 0 && later + kWarp <= gate_.rows)
      prefetch_bulk(static_cast<const T*>(gate_.x) + later * gate_.cols, kWarp * gate_.cols * sizeof(T));
    await_previous_kernel();
    const Seat copier = kWarps == 1 ? seat_ : Seat(p_.plan, int64_t{blockIdx.x} * kWarp, threadIdx.x / kWarps);
    select::stage_rows<T>(p_.plan.staging, gate_.x, copier.row, gate_.rows, gate_.cols, kWarps - 1, copier.shared);
    meet();
    if (scorer_.score == RouterScore::softmax) scorer_.normalise(Scorer::part_of(x_, gate_.cols, 0, 1));
    if (is_grouped()) {
      weigh_groups();
    } else if (plan_.narrows) {
      const Share own(plan_.group_quads);
      weigh_quads<false>(4 * own.first, own.count, merits_.from(own.first));
    }
    meet();
    // Were it always the first warp, half of the schedulers would do all the choosing.
    const bool chooses = warp() == (blockIdx.x ^ blockIdx.x >> 2 ^ blockIdx.x >> 7) % kWarps;
    if (chooses && is_grouped()) keep_groups();
    if (chooses && plan_.narrows)
      choose({merits_, p_.args.groups_kept * plan_.group_quads, gate_.k, finalists(), true});
    meet();
    weigh_finalists();
    meet();
    if (!chooses) return;
    choose({merits_, 4 * plan_.finalists, gate_.k, chosen(), false});
    with_lane_slots(gate_.k, [&]<int kSlots>() { write_chosen<kSlots>(); });
  }

 private:
  __device__ static int warp() { return kWarps == 1 ? 0 : uniform_warp_id(); }
  __device__ static void meet() {
    if constexpr (kWarps > 1) __syncthreads();
  }

  // This warp's, of so many items.
  struct Share {
    int first, count;

    __device__ explicit Share(unsigned all)
        : first(warp() * all / kWarps), count((warp() + 1) * all / kWarps - first) {}
  };

  __device__ bool is_grouped() const { return p_.args.groups > 1; }
  __device__ LaneWords kept_groups() const { return merits_.from(plan_.merits); }
  // The last two take the place of the first.
  __device__ LaneWords group_merits() const { return kept_groups().from(p_.args.groups_kept); }
  __device__ LaneWords finalists() const { return group_merits(); }
  __device__ LaneWords chosen() const { return finalists().from(plan_.finalists); }

  // The larger, the better. A biased key is never -0, and has only one NaN.
  __device__ uint32_t merit_of(float key) const {
    const int32_t bits = __float_as_int(kBiased ? key : __fadd_rn(key, scorer_.is_void() ? NAN : 0));
    return bits ^ (bits >> 31 | INT32_MIN);
  }

  // Calls `body.operator()<kCount>(first)` so that the batches cover `count`. Few warps run, so each needs much to do.
  template <int kCount, class Body>
  __device__ static void in_batches(int count, Body body, int first = 0) {
#pragma unroll 1
    for (; first + kCount <= count; first += kCount) body.template operator()<kCount>(first);
    if constexpr (kCount > 1) in_batches<kCount / 2>(count, body, first);
  }

  __device__ void work_out(int col, float (&keys)[4]) const {
    const Vector<T> logits = Vector<T>::load_quad(x_ + col);
#pragma unroll
    for (int i = 0; i < 4; ++i) keys[i] = logits[i];
    if constexpr (kBiased) {
      const auto bias = Vector<float>::load(p_.args.bias + col);
      scorer_.apply(keys);
#pragma unroll
      for (int i = 0; i < 4; ++i) keys[i] = __fadd_rn(keys[i], bias[i]);
    }
  }

  // Of the quads of the group that starts at column `begin`. Returns the group's own key.
  template <bool kGrouped>
  __device__ float weigh_quads(int begin, int quads, LaneWords merits) const {
    float first = -INFINITY, second = -INFINITY;
    in_batches<8>(quads, [&]<int kQuads>(int quad) {
      const int col = (begin & ~3) + 4 * quad;
      const int lead = begin - col, end = lead + p_.plan.group_size;
      float best[kQuads];
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        float keys[4];
        work_out(col + 4 * i, keys);
#pragma unroll
        for (int j = 0; j < 4 && kGrouped; ++j) {
          if ((i == 0 && j < 3 && j < lead) || (i == kQuads - 1 && j > 0 && 4 * i + j >= end)) keys[j] = -INFINITY;
        }
        const float left = max_or_nan(keys[0], keys[1]), right = max_or_nan(keys[2], keys[3]);
        best[i] = max_or_nan(left, right);
        const float runner_up = fmaxf(fminf(left, right), fmaxf(fminf(keys[0], keys[1]), fminf(keys[2], keys[3])));
        second = fmaxf(second, fmaxf(runner_up, fminf(first, best[i])));
        first = max_or_nan(first, best[i]);
      }
#pragma unroll
      for (int i = 0; i < kQuads; ++i) merits[quad + i] = merit_of(best[i]);
    });
    return kBiased && p_.plan.group_size > 1 ? __fadd_rn(first, second) : first;
  }

  __device__ void weigh_groups() const {
    const int size = p_.plan.group_size, each = plan_.group_quads;
#pragma unroll 1
    for (int group = warp(); group < p_.args.groups; group += kWarps) {
      const LaneWords merits = merits_.from(group * each);
      merits[each - 1] = 0;  // For a group that touches one quad less than others.
      group_merits()[group] = merit_of(weigh_quads<true>(group * size, ((group * size & 3) + size + 3) >> 2, merits));
    }
  }

  // Leaves the quads of the groups that stay at the front.
  __device__ void keep_groups() const {
    const int each = plan_.group_quads;
    choose({group_merits(), p_.args.groups, p_.args.groups_kept, kept_groups(), true});
#pragma unroll 1
    for (int place = 0; place < p_.args.groups_kept && plan_.narrows; ++place) {
      const LaneWords from = merits_.from(kept_groups()[place] * each), to = merits_.from(place * each);
      in_batches<8>(each, [&]<int kQuads>(int quad) {
        uint32_t moved[kQuads];
#pragma unroll
        for (int i = 0; i < kQuads; ++i) moved[i] = from[quad + i];
#pragma unroll
        for (int i = 0; i < kQuads; ++i) to[quad + i] = moved[i];
      });
    }
  }

  // Afterwards the finalists are first columns, and each has four merits.
  __device__ void weigh_finalists() const {
    const Share own(plan_.finalists);
    in_batches<4>(own.count, [&]<int kQuads>(int done) {
      const int first = own.first + done;
      int begins[kQuads]{}, cols[kQuads];
#pragma unroll
      for (int i = 0; i < kQuads; ++i) cols[i] = 4 * (plan_.narrows ? finalists()[first + i] : first + i);
      if (is_grouped()) {
#pragma unroll
        for (int i = 0; i < kQuads; ++i) {
          const int place = cols[i] * plan_.reciprocal >> kReciprocalBits;
          begins[i] = kept_groups()[place] * p_.plan.group_size;
          cols[i] += (begins[i] & ~3) - 4 * place * plan_.group_quads;
        }
      }
      uint32_t merits[4 * kQuads];
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        float keys[4];
        work_out(min(cols[i], (gate_.cols - 1) & ~3), keys);
#pragma unroll
        for (int j = 0; j < 4; ++j) merits[4 * i + j] = merit_of(keys[j]);
      }
      if (plan_.splits_quads) {
#pragma unroll
        for (int i = 0; i < 4 * kQuads; ++i) {
          if (static_cast<unsigned>(cols[i / 4] + i % 4 - begins[i / 4]) >= static_cast<unsigned>(p_.plan.group_size))
            merits[i] = 0;
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kQuads; ++i) merits_[4 * first + i] = merits[i];
#pragma unroll
      for (int i = 0; i < kQuads; ++i) finalists()[first + i] = cols[i];
    });
  }

  // Weights come from the logits again, as taking the bias off a key would lose a small score's digits.
  template <int kSlots>
  __device__ void write_chosen() const {
    int ids[kSlots];
    float logits[kSlots];
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      const unsigned place = is_slot_used<kSlots>(i, gate_.k) ? chosen()[i] : 0;
      ids[i] = finalists()[place / 4] + place % 4;
      logits[i] = x_[ids[i]];
    }
    if (is_shared_out<kSlots>(p_) || seat_.row < gate_.rows) write_gate(p_, seat_, scorer_, ids, logits);
  }

  const Problem& p_;
  const RouterGate& gate_;
  const LanePlan& plan_;
  const Seat seat_;
  const T* const x_;
  const LaneWords merits_;
  Scorer scorer_;
};

template <class T, bool kBiased, RouterScore kScore, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarp, 20 / kWarps) lane_kernel(const __grid_constant__ Problem p) {
  LaneRow<T, kBiased, kScore, kWarps>(p).run();
}

}  // namespace warpgauge::router
