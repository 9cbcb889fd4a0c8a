// The gate of many rows with a bias, groups or anything else, and a few lanes per row.
//
// The row's logits go to shared memory. One pass over each group's keys keeps only the best of every quad, and the
// group's two best. A shortlist then picks among the quads of the groups that stay, and only its few keys are worked
// out again. Without groups that pass only estimates the keys, unless too many then seem close. Positions count each
// group's quads from the aligned one that it starts in.
#pragma once

#include "router/groups.cuh"
#include "select/shortlist.cuh"

namespace warpgauge::router {

// Without a bias the logits are the keys, and kScore is not used.
template <class T, bool kBiased, RouterScore kScore>
class KeyedRow {
 public:
  __device__ explicit KeyedRow(const Problem& p)
      : p_(p),
        gate_(p.args.gate),
        plan_(p.plan.keyed),
        list_(plan_.shortlist, dynamic_shared<char>()),
        row_(int64_t{blockIdx.x} * (kKeyedThreads >> plan_.shortlist.lane_shift) + list_.row()),
        x_(reinterpret_cast<T*>(list_.own_memory())),
        scorer_{kBiased ? kScore : gate_.score} {}

  __device__ void run() {
#pragma unroll 1
    for (int at = plan_.costs + list_.lane(); at < 4 * plan_.shortlist.quads * list_.lanes(); at += list_.lanes())
      list_.costs()[at] = kNever;
    await_previous_kernel();
    list_.stage(static_cast<const T*>(gate_.x), gate_.x_stride, row_, gate_.rows, gate_.cols, gate_.cols + 7 & ~7, x_);
    if (scorer_.score == RouterScore::softmax) normalise();
    const auto refine = [&](int position) {
      if (plan_.is_regular) return costs_at(position, true);
      const int group = group_at(position);
      return costs_of(group, position / 4 - group * plan_.group_quads);
    };
    for (bool is_rough = kCanEstimate && plan_.estimates;; is_rough = false) {
      write_costs(is_rough);
      if (p_.args.groups > 1) strike_out_groups();
      if (list_.select(gate_.k, plan_.is_coarse, refine, is_rough ? Rough::kError : 0)) break;
    }
    write_gate();
  }

 private:
  using Quad = select::Shortlist::Quad;
  using Rough = RoughKey<kScore>;
  static constexpr bool kCanEstimate = kBiased && kScore != RouterScore::softmax;

  __device__ int group_at(int position) const { return position * plan_.reciprocal >> kReciprocalBits; }
  __device__ int first_col_of(int group) const { return group * p_.plan.group_size & ~3; }
  __device__ int column_of(int position) const {
    if (plan_.is_regular) return position;
    const int group = group_at(position);
    return first_col_of(group) + position - 4 * group * plan_.group_quads;
  }

  __device__ void normalise() {
    const ExpSum<> part = Scorer::part_of(x_, gate_.cols, list_.lane(), list_.lanes());
    const float maximum =
        list_.reduce(part.maximum, list_.lanes(), [](float one, float other) { return fmaxf(one, other); });
    scorer_.normalise({maximum, list_.sum(part.sum * fast_exp(part.maximum - ExpSum<>::pivot(maximum)))});
  }

  __device__ Quad costs_at(int col, bool has_whole_bias) const {
    const Vector<T> logits = Vector<T>::load_quad(x_ + col);
    Quad bias{}, costs;
    if constexpr (kBiased)
      bias = has_whole_bias ? Quad::load(p_.args.bias + col) : Quad::gather(p_.args.bias + col, 0, gate_.cols - col, 0);
    float keys[] = {logits[0], logits[1], logits[2], logits[3]};
    scorer_.make_costs(keys, kBiased, {bias[0], bias[1], bias[2], bias[3]}, costs.words);
    return costs;
  }

  // Of any of a group's quads. Other groups' columns cost kNever.
  __device__ Quad costs_of(int group, int quad) const {
    const int begin = group * p_.plan.group_size, first = (begin & ~3) + 4 * quad;
    Quad costs = costs_at(first < gate_.cols ? first : 0, plan_.has_whole_bias);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (static_cast<unsigned>(first + i - begin) >= static_cast<unsigned>(p_.plan.group_size))
        costs.words[i] = kNever;
    }
    return costs;
  }

  // The quads that surely lie within the group. Keys stay floats here, which saves two instructions each.
  template <bool kNeedsSecond, bool kIsRough = false>
  __device__ BestTwo write_inner_quads(int group, int part) const {
    const float term = !kBiased && scorer_.is_void() ? NAN : 0;
    // A biased key is never -0, and has only one NaN.
    const auto cost = [&](float key) { return flip_positive(__float_as_uint(kBiased ? key : __fadd_rn(key, term))); };
    const int step = 1 << plan_.part_shift, col = first_col_of(group) + 4 * (plan_.first_inner + part);
    const T* logits = x_ + col;
    const float* biases = kBiased ? p_.args.bias + col : nullptr;
    uint32_t* to = list_.costs() + group * plan_.group_quads + plan_.first_inner + part;
    float first = -INFINITY, second = -INFINITY;
    // The dearest score has enough to interleave in two quads.
    [[maybe_unused]] constexpr int kAtOnce = kScore == RouterScore::sqrt_softplus ? 2 : 4;
#pragma unroll kAtOnce
    for (int left = (plan_.inner_quads - part + step - 1) >> plan_.part_shift; left > 0;
         --left, logits += 4 * step, to += step) {
      const Vector<T> quad = Vector<T>::load_quad(logits);
      float keys[] = {quad[0], quad[1], quad[2], quad[3]};
      if constexpr (kBiased) {
        const Quad bias = Quad::load(biases);
        biases += 4 * step;
        if (!kIsRough) scorer_.apply(keys);
#pragma unroll
        for (int i = 0; i < 4; ++i) keys[i] = kIsRough ? Rough::of(keys[i], bias[i]) : __fadd_rn(keys[i], bias[i]);
      }
      const float left_best = max_or_nan(keys[0], keys[1]), right_best = max_or_nan(keys[2], keys[3]);
      const float best = max_or_nan(left_best, right_best);
      if constexpr (kNeedsSecond) {
        const float runner_up =
            fmaxf(fminf(left_best, right_best), fmaxf(fminf(keys[0], keys[1]), fminf(keys[2], keys[3])));
        second = fmaxf(fmaxf(second, runner_up), fminf(first, best));
      }
      first = max_or_nan(first, best);
      *to = cost(kIsRough && Rough::kOffset != 0 ? best + Rough::kOffset : best);
    }
    return {cost(first), cost(second)};
  }

  __device__ void write_costs(bool is_rough) const {
    const int groups = p_.args.groups, parts = 1 << plan_.part_shift, part = list_.lane() & (parts - 1);
#pragma unroll 1
    for (int first = 0; first < groups; first += list_.lanes() >> plan_.part_shift) {
      const int group = first + (list_.lane() >> plan_.part_shift);
      BestTwo best;
      if (group < groups) {
        if (is_rough)
          write_inner_quads<false, kCanEstimate>(group, part);
        else if (plan_.inner_quads > 0)
          best =
              kBiased && groups > 1 ? write_inner_quads<kBiased>(group, part) : write_inner_quads<false>(group, part);
#pragma unroll 1
        for (int other = part; other < plan_.group_quads - plan_.inner_quads; other += parts) {
          const int quad = other < plan_.first_inner ? other : other + plan_.inner_quads;
          const int place = group * plan_.group_quads + quad;
          const Quad costs = plan_.is_regular ? costs_at(4 * place, true) : costs_of(group, quad);
          const BestTwo two = BestTwo::of_four(costs.words);
          best = best | two;
          if (plan_.is_coarse)
            list_.costs()[place] = two.first;
          else
            costs.store(list_.costs() + 4 * place);
        }
      }
      if (groups == 1) break;
      best = list_.reduce(best, parts, [](BestTwo one, BestTwo other) { return one | other; });
      if (group < groups && part == 0) list_.spare()[group] = select::entry_of(group_cost(p_, best), group);
    }
    if (list_.lane() == 0) list_.spare()[groups] = select::kNoEntry;
    __syncwarp();
  }

  __device__ void strike_out_groups() const {
    const int groups = p_.args.groups, each = plan_.is_coarse ? plan_.group_quads : 4 * plan_.group_quads;
    const select::Entry* entries = list_.spare();
#pragma unroll 1
    for (int first = 2 * list_.lane(); first < groups; first += 2 * list_.lanes()) {
      const auto places = select::places_among(entries, groups, {entries[first], entries[first + 1]});
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (first + i == groups || static_cast<int>(places.of[i]) < p_.args.groups_kept) continue;
        uint32_t* const costs = list_.costs() + (first + i) * each;
        if (each % 4 == 0) {
#pragma unroll 1
          for (int at = 0; at < each; at += 4) Quad{{kNever, kNever, kNever, kNever}}.store(costs + at);
        } else {
#pragma unroll 1
          for (int at = 0; at < each; ++at) costs[at] = kNever;
        }
      }
    }
    __syncwarp();
  }

  // From the logits again, as taking the bias off a key would lose a small score's digits.
  __device__ void write_gate() const {
    struct alignas(8) Chosen {
      int id;
      float score;
    };
    Chosen* const chosen = reinterpret_cast<Chosen*>(list_.spare());
    float sum = 0;
#pragma unroll 1
    for (int place = list_.lane(); place < gate_.k; place += list_.lanes()) {
      const int id = column_of(select::position_of(list_.chosen()[place]));
      float score[] = {x_[id]};
      scorer_.apply(score);
      chosen[place] = {id, score[0]};
      sum += score[0];
    }
    const float factor = p_.factor(list_.sum(sum));
    if (row_ >= gate_.rows) return;
    const bool valid = row_ < select::count_valid(gate_.n_rows, gate_.rows);
    float* const weights = p_.args.weights + row_ * gate_.k;
    int32_t* const ids = p_.args.ids + row_ * gate_.k;
#pragma unroll 1
    for (int place = list_.lane(); place < gate_.k; place += list_.lanes())
      weights[place] = valid ? chosen[place].score * factor : 0, ids[place] = valid ? chosen[place].id : -1;
  }

  const Problem& p_;
  const RouterGate& gate_;
  const KeyedPlan& plan_;
  const select::Shortlist list_;
  const int64_t row_;
  T* const x_;
  Scorer scorer_;
};

template <class T, bool kBiased, RouterScore kScore>
__global__ void __launch_bounds__(kKeyedThreads) keyed_kernel(const __grid_constant__ Problem p) {
  KeyedRow<T, kBiased, kScore>(p).run();
}

}  // namespace warpgauge::router
