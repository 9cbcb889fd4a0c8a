// The gate of many rows with a bias, groups or anything else, and a few lanes per row.
//
// The costs of a row's keys go to shared memory. Each lane answers for a run of them, which is a group or part of one,
// and holds its best. A round takes the best of all runs. Then the lanes read that run again, four costs each, to find
// its column and the run's next best.
#pragma once

#include "router/groups.cuh"

namespace warpgauge::router {

template <int kLanes>
class KeyedRow : Subwarp<kLanes> {
 public:
  __device__ explicit KeyedRow(const Problem& p)
      : p_(p),
        gate_(p.args.gate),
        row_((int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / kLanes),
        first_(min(row_, gate_.rows - 1) * gate_.x_stride),
        costs_(reinterpret_cast<uint32_t*>(dynamic_shared<char>() + threadIdx.x / kLanes * p.plan.staging.pitch)),
        spare_(costs_ + kLanes * p.plan.run),
        scorer_{gate_.score} {}

  __device__ void run() {
    await_previous_kernel();
    with_logits([&]<class T>(const T* x) { p_.plan.ragged ? write_costs<T, true>(x) : write_costs<T, false>(x); });
    __syncwarp();
    const bool grouped = p_.args.groups > 1;
    if (grouped && p_.plan.group_shift < 0) strike_out_groups(p_, costs_, spare_, lane(), kLanes);
    const BestTwo best = best_of_run();
    const bool stays = !grouped || p_.plan.group_shift < 0 || group_stays<kLanes>(p_, best);
    __syncwarp();
    select(stays ? best.first : kNever);
    __syncwarp();
    write_gate();
  }

 private:
  static constexpr int kInFlight = 4;
  using Quad = Vector<float>;
  using Subwarp<kLanes>::lane;
  using Subwarp<kLanes>::votes;

  __device__ static uint32_t least_of_lanes(uint32_t cost) {
    return lanes_reduce(cost, kLanes, [](uint32_t one, uint32_t other) { return min(one, other); });
  }

  template <class Body>
  __device__ void with_logits(Body body) const {
    const auto row_of = [&]<class T>(T) { return static_cast<const T*>(gate_.x) + first_; };
    if (gate_.dtype == DType::bf16)
      body(row_of(__nv_bfloat16()));
    else if (gate_.dtype == DType::fp16)
      body(row_of(__half()));
    else
      body(row_of(0.0F));
  }

  // Of the quads from `first` on that are this lane's. Those past the end are not to be used.
  template <class T, bool kRagged>
  __device__ void load(const T* from, int first, float (&values)[4 * kInFlight]) const {
    from += first;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int at = 4 * kLanes * i, left = gate_.cols - first - at;
      const auto quad = kRagged ? Vector<T>::gather(from + at, 0, min(left, 4), -INFINITY)
                                : Vector<T>::load_quad(from + (left > 0 ? at : 0));
#pragma unroll
      for (int j = 0; j < 4; ++j) values[4 * i + j] = quad[j];
    }
  }

  template <class T, bool kRagged>
  __device__ void normalise(const T* x) {
    ExpSum<> total;
#pragma unroll 1
    for (int first = 4 * lane(); first < gate_.cols; first += 4 * kLanes * kInFlight) {
      float logits[4 * kInFlight];
      load<T, kRagged>(x, first, logits);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + 4 * kLanes * i < gate_.cols) total.add(Quad::from([&](int j) { return logits[4 * i + j]; }));
      }
    }
    scorer_.normalise(total, kLanes);
  }

  template <class T, bool kRagged>
  __device__ void write_costs(const T* x) {
    constexpr int kLine = 128 / sizeof(T);
    if (kLine * lane() < gate_.cols) prefetch(x + kLine * lane());  // Or each turn of the loop would wait for DRAM.
    if (gate_.score == RouterScore::softmax) normalise<T, kRagged>(x);
    const bool biased = p_.args.bias != nullptr;
#pragma unroll 1
    for (int first = 4 * lane(); first < gate_.cols; first += 4 * kLanes * kInFlight) {
      float keys[4 * kInFlight], bias[4 * kInFlight];
      load<T, kRagged>(x, first, keys);
      if (biased) load<float, kRagged>(p_.args.bias, first, bias);
      uint32_t costs[4 * kInFlight];
      scorer_.make_costs(keys, biased, bias, costs);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int col = first + 4 * kLanes * i;
        if (col < gate_.cols)
          Quad{{costs[4 * i], costs[4 * i + 1], costs[4 * i + 2], costs[4 * i + 3]}}.store(costs_ + col);
      }
    }
    if (kRagged) __syncwarp();
#pragma unroll 1
    for (int col = gate_.cols + lane(); col < kLanes * p_.plan.run; col += kLanes) costs_[col] = kNever;
  }

  // Lanes start at different places, and so banks.
  __device__ BestTwo best_of_run() const {
    const int run = p_.plan.run;
    BestTwo best;
    int at = run % 8 == 0 && 4 * lane() < run ? 4 * lane() : 0;
#pragma unroll 4
    for (int left = run; left > 0; left -= 4, at = at + 4 < run ? at + 4 : 0)
      best = best | BestTwo::of_four(Quad::load(costs_ + lane() * run + at).words);
    return best;
  }

  // Leaves the ids in `spare_`. A lane reads only its own quad of each run, so rounds need no barrier.
  __device__ void select(uint32_t head) const {
    const bool has_quad = 4 * lane() < p_.plan.run;
    const unsigned own_bit = 1U << lane();
    Quad quad{{kNever, kNever, kNever, kNever}};
#pragma unroll 2
    for (int place = 0; place < gate_.k; ++place) {
      const uint32_t best = least_of_lanes(head);
      const int owner = __ffs(votes(head == best)) - 1;
      const int col = owner * p_.plan.run + 4 * lane();
      if (has_quad) quad = Quad::load(costs_ + col);
      const BestTwo two = BestTwo::of_four(quad.words);
      const bool takes = (votes(two.first == best) & (2 * own_bit - 1)) == own_bit;
      const uint32_t next = least_of_lanes(takes ? two.second : two.first);
      if (lane() == owner) head = next;
      const int id = col + (quad.words[0] == best ? 0 : quad.words[1] == best ? 1 : quad.words[2] == best ? 2 : 3);
      if (takes) costs_[id] = kNever, spare_[place] = id;
    }
  }

  // From the logits again, as taking the bias off a key would lose a small score's digits.
  __device__ void write_gate() const {
    float* scores = reinterpret_cast<float*>(costs_);
    float sum = 0;
#pragma unroll 1
    for (int place = lane(); place < gate_.k; place += kLanes) {
      float score[1];
      with_logits([&](const auto* x) { score[0] = x[spare_[place]]; });
      scorer_.apply(score);
      sum += scores[place] = score[0];
    }
    const float factor = p_.factor(lanes_sum(sum, kLanes));
    const bool valid = row_ < select::count_valid(gate_.n_rows, gate_.rows);
#pragma unroll 1
    for (int place = lane(); place < gate_.k && row_ < gate_.rows; place += kLanes) {
      p_.args.weights[row_ * gate_.k + place] = valid ? scores[place] * factor : 0;
      p_.args.ids[row_ * gate_.k + place] = valid ? static_cast<int>(spare_[place]) : -1;
    }
  }

  const Problem& p_;
  const RouterGate& gate_;
  const int64_t row_;
  const int64_t first_;  // Rows past the end take part in the shuffles, on the last row's data.
  uint32_t* const costs_;
  uint32_t* const spare_;  // For the groups' costs, and then the ids.
  Scorer scorer_;
};

template <int kLanes>
__global__ void __launch_bounds__(kThreads, 8) keyed_kernel(const __grid_constant__ Problem p) {
  KeyedRow<kLanes>(p).run();
}

}  // namespace warpgauge::router
