// The recurrence 16 tokens at a time on tensor cores. In the terms of slot.cuh:
//   U = inverse (A S + strict(A K^T) V)
//   O = R S + lower(R B^T) U + lower(R K^T) V
//   S <- diag(exp(g_last)) (S + B^T U + K^T V)
//
// One block runs a segment of a head. Producer warps prepare chunks ahead, and each consumer warp keeps 16 columns of
// the state in its accumulators, so nothing but the inputs and o touches global memory. docs/rwkv7.md explains the
// rest.
#include "rwkv7/chunked/launch.cuh"
#include "rwkv7/chunked/producer.cuh"
#include "rwkv7/chunked/repeats.cuh"
#include "rwkv7/chunked/stepwise.cuh"
#include "rwkv7/chunked/writer.cuh"

namespace warpgauge::rwkv7::chunked {
namespace {

struct Duties {
  bool has_values, writes_o;
  int saved_parts;  // Of checkpoints, or 0.
};

template <class S>
class Consumer {
 public:
  __device__ Consumer(const Rwkv7Forward& p, const Segment& segment, int first_chunk, Ring<Slot<S>> ring,
                      State<S>& state, Duties duties)
      : p_(p),
        state_(state),
        ring_(ring.own()),
        cursor_(segment.cursor(first_chunk)),
        writer_(Writer(segment.head.row_step, p.in.value_dim, S::first_value()).pin()),
        checkpoints_(p.in, p.checkpoints.data, segment, first_chunk, duties.saved_parts),
        duties_(duties),
        values_at_(pinned(S::first_value())),
        left_(pinned(segment.chunks - first_chunk)),
        left_at_start_(segment.is_first() ? segment.chunks : -1) {}

  __device__ int left() const { return left_; }
  __device__ Ring<Slot<S>> ring() const { return ring_; }

  // Whether an outlier before this segment may have left its mark.
  __device__ bool starts_loud() {
    if (left_ == 0) return false;
    ring_.await_full();
    const Slot<S>& slot = ring_.slot();
    const int added = added_to_state(slot.exponents);
    return slot.way != Way::stepwise && added > kZeroExponent / 2 && state_.exponent() > added + kOutlierBits;
  }

  // Until the first chunk that is not plain.
  __device__ __forceinline__ void take_plain_chunks() {
    const bool writes_o = duties_.writes_o, saves = duties_.saved_parts > 0;
    while (left_ > 0 && settle_shift().is_plain()) {
      if (saves && left_ != left_at_start_) {
        writes_o ? run_plain<true, true>(0) : run_plain<false, true>(0);
      } else {
        const int until_left = saves ? left_ - 1 : 0;
        writes_o ? run_plain<true, false>(until_left) : run_plain<false, false>(until_left);
        checkpoints_.advance(1);
      }
    }
  }

  __device__ __forceinline__ void take_any_chunks() {
    while (left_ > 0) {
      const Slot<S>& slot = settle_shift();
      const bool saves = duties_.saved_parts > 0 && left_ != left_at_start_;
      if (slot.way == Way::stepwise || slot.is_drowned_by(kUsualTop - state_.shift, added_to_state(slot.exponents)))
        take_tokens(saves);
      else
        take_chunk<false>(slot, true, duties_.writes_o, saves);
      finish_chunk(true);
    }
  }

 private:
  using T = typename S::T;
  using Op = Operand<S::kParts>;

  // For the next chunk, whose slot it returns.
  __device__ const Slot<S>& settle_shift() {
    const int exponent = state_.exponent();
    ring_.await_full();
    const Slot<S>& slot = ring_.slot();
    const int added = slot.way == Way::stepwise ? kZeroExponent : added_to_state(slot.exponents);
    state_.set_shift(state_.shift_for(max(exponent, added)));
    return slot;
  }

  // Starts at a chunk that the shift has just been settled for.
  template <bool kWritesO, bool kSaves>
  __device__ void run_plain(int until_left) {
    for (bool shift_is_settled = true; left_ > until_left; shift_is_settled = false) {
      ring_.await_full();
      if (!take_chunk<true>(ring_.slot(), shift_is_settled, kWritesO, kSaves)) return;
      finish_chunk(kSaves);
    }
  }

  __device__ void finish_chunk(bool saves) {
    ring_.release();
    ring_.advance();
    cursor_.advance(1);
    if (saves) checkpoints_.advance(1);
    --left_;
  }

  // Returns false, with the state unchanged, if a chunk is not plain after all, or the state has outgrown its shift.
  // Asking only halfway keeps both questions off the path that each chunk waits for.
  template <bool kPlain>
  __device__ __forceinline__ bool take_chunk(const Slot<S>& slot, bool shift_is_settled, bool writes_o, bool saves) {
    const Exponents e = slot.exponents;
    const auto& triangles = slot.triangles;
    // V and U take the factors that K and B lack, so that their products add to the state as it is.
    const Operand<1> v = scaled_values<T>(slot.v.template load<Side::left, Turn::transposed>(lanes_, values_at_),
                                          state_.shift + e.k - kGrowingShift);
    const Square from_values =
        product(v, triangles.ak.template load<Side::right>(lanes_)) * (kTriangleToProduct * kProductToSolved);
    Square x, o;
    TopWatch watch;
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) {
      const Op operand = Op::from(state_.blocks[block]);
      add_product(x, operand, slot.a.template load<Side::right>(lanes_, block * kChunk));
      if (writes_o) add_product(o, operand, slot.r.template load<Side::right>(lanes_, block * kChunk));
      if (saves) checkpoints_.store(block, operand);
      watch.see(operand);
    }
    const Square solved =
        product(Op::from(x * kProductToSolved + from_values), triangles.inverse.template load<Side::right>(lanes_));
    const bool is_unfit = !watch.is_in_window(added_to_state(e), state_.shift) & !shift_is_settled;
    if (kPlain && (is_unfit | !slot.is_plain())) return false;
    if (!kPlain && slot.way == Way::steep) state_.scale(triangles.early_decay);
    if (saves) checkpoints_.store_shift(state_.shift);

    const Op u = Op::from(solved * power_of_two(e.a + e.b - kGrowingShift - kSolvedShift));
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(state_.blocks[block], v, slot.k.template load<Side::right, Turn::transposed>(lanes_, block * kChunk));
    if (writes_o) {
      Square within = product(v, triangles.rk.template load<Side::right>(lanes_));
      add_product(within, u, triangles.rb.template load<Side::right>(lanes_));
      o = (o + within * kTriangleToProduct) * wide_power_of_two(e.r - kShrinkingShift - state_.shift);
    }
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(state_.blocks[block], u, slot.b.template load<Side::right, Turn::transposed>(lanes_, block * kChunk));
    if (writes_o) writer_.write_transposed<T>(p_.o, cursor_.chunk(), o);
    state_.scale(slot.late_decay);
    return true;
  }

  __device__ void take_tokens(bool saves) {
    if (saves) {
#pragma unroll
      for (int block = 0; block < S::kBlocks; ++block) checkpoints_.store(block, Op::from(state_.blocks[block]));
      checkpoints_.store_shift(state_.shift);
    }
    State<S> in_memory = state_;
    advance_tokens(p_.in, duties_.has_values ? p_.in.v : nullptr, duties_.writes_o ? p_.o : nullptr, cursor_.chunk(),
                   in_memory);
    state_ = in_memory;
  }

  const Rwkv7Forward& p_;
  State<S>& state_;
  Ring<Slot<S>> ring_;
  Cursor cursor_;
  const Writer writer_;
  Checkpoints<S> checkpoints_;
  const Lanes<S::kSize> lanes_;
  const Duties duties_;
  const int values_at_;
  int left_;
  const int left_at_start_;  // Of the sequence, where no checkpoint is saved.
};

template <class S>
WARPGAUGE_APART void take_the_rest(const Rwkv7Forward& p, Segment segment, int left, Ring<Slot<S>> ring, Duties duties,
                                   State<S>& state_in_memory) {
  State<S> state = state_in_memory;
  Consumer<S>(p, segment, segment.chunks - left, ring, state, duties).take_any_chunks();
  state_in_memory = state;
}

struct Job {
  Rwkv7Forward p;
  Sources sources;
  TimeSplit split;
  Boundaries boundaries;
  HeadFilter filter;
  int saved_parts;
  int slots[2];  // With one part, and with two.
  bool summarises;
  unsigned first_block;
};

// A block's share of the job.
struct Share {
  Task task;
  Segment segment;

  __device__ explicit Share(const Job& job)
      : task(!job.summarises              ? Task::outputs
             : blockIdx.x < gridDim.x / 2 ? Task::offset
                                          : Task::map),
        segment(job.p.in, job.split,
                segment_at(job.p.in, job.split, job.first_block + blockIdx.x - (task == Task::map ? gridDim.x / 2 : 0),
                           Direction::forwards)) {}
};

struct Ends {
  StateMemory from, to;
};

__device__ Ends ends_of(const Job& job, const Segment& segment, const HeadStates& states, Task task) {
  const Rwkv7Inputs& in = job.p.in;
  const Boundaries& boundaries = job.boundaries;
  if (job.split.in_series()) {
    const StateMemory handed = boundaries.state(in, segment.handed_index());
    return {segment.is_first() ? states.initial : handed, segment.is_last() ? states.final : handed};
  }
  if (task == Task::outputs) {
    return {segment.siblings > 1 ? boundaries.state(in, segment.index(in, job.split)) : states.initial,
            segment.is_last() ? states.final : StateMemory{}};
  }
  return {segment.is_first() ? states.initial : StateMemory{},
          task == Task::map ? boundaries.map(in, segment.index(in, job.split))
                            : boundaries.state(in, segment.index(in, job.split, 1))};
}

// Returns false, with no state written, if it must be done again in two parts.
template <class S>
__device__ __forceinline__ bool run_block(const Job& job, const Segment& segment, const HeadStates& states, Task task,
                                          bool has_outliers) {
  static_assert(sizeof(Slot<S>) == Config{S::kSize, S::kParts}.slot_bytes());
  const Rwkv7Forward& p = job.p;
  const Rwkv7Inputs& in = p.in;
  const int width = task == Task::map ? in.key_dim : in.value_dim;
  const int consumers = (width + kChunk - 1) / kChunk, slot_count = job.slots[S::kParts - 1];
  Slot<S>* slots = dynamic_shared<Slot<S>>();
  if (task == Task::map) clear_slots(slots, slot_count);
  const Ring ring(slots, slot_count, consumers);
  const int warp = uniform_warp_id(), producers = min(static_cast<int>(blockDim.x / kWarp) - S::kBlocks, slot_count);
  Sources sources = job.sources;
  sources.has_values = task != Task::map;
  sources.has_outliers = has_outliers;
  State<S> state;
  StateMemory destination;
  bool saw_outlier = false;
  if (warp >= S::kBlocks && warp < S::kBlocks + producers) {
    saw_outlier = produce<S>(in, sources, segment, 1, ring, warp - S::kBlocks, producers);
  } else if (warp < consumers) {
    await_series(job.split);
    const Ends ends = ends_of(job, segment, states, task);
    if (task == Task::map) state.set_identity(in.key_dim);
    state.load(ends.from, in.key_dim, width);
    // A split sequence's first state is copied to its boundary, as its last segment may overwrite the original.
    if (task == Task::offset && segment.is_first())
      state.store(job.boundaries.state(in, segment.index(in, job.split)), in.key_dim, width);
    const bool is_last_pass = task == Task::outputs;
    const Duties duties{sources.has_values, is_last_pass && p.o != nullptr,
                        is_last_pass && p.checkpoints.data != nullptr ? job.saved_parts : 0};
    Consumer<S> consumer(p, segment, 0, ring, state, duties);
    saw_outlier = S::kParts == 1 && consumer.starts_loud();
    consumer.take_plain_chunks();
    if (consumer.left() > 0) {
      State<S> in_memory = state;
      take_the_rest(p, segment, consumer.left(), consumer.ring(), duties, in_memory);
      state = in_memory;
    }
    destination = ends.to;
  }
  // A backward call has its second round for that.
  if (S::kParts == 1 && job.filter.verdicts == nullptr && __syncthreads_or(saw_outlier) != 0) return false;
  state.store(destination, in.key_dim, width);
  return true;
}

template <class S>
WARPGAUGE_APART void run_block_apart(const Job& job, bool has_outliers) {
  const auto [task, segment] = Share(job);
  run_block<S>(job, segment, HeadStates(job.p, segment.head), task,
               has_outliers || job.filter.has_outlier(segment.head));
}

// Outputs cancel only on long runs, so two windows see enough.
__device__ bool segment_repeats(const Rwkv7Inputs& in, const Segment& segment) {
  constexpr int kMostWindows = 2, kShortestWindow = 512;
  const int first = segment.step(0), count = min(segment.chunks * kChunk, segment.head.length - first);
  if (count <= kChunk) return false;
  const int windows = min(max(count / kShortestWindow, 1), kMostWindows), each = count / windows;
  return __syncthreads_or(warp_id() < 2 * windows && repeats(in, segment.head, first + warp_id() / 2 * each, each)) !=
         0;
}

template <class T, int kSize>
__global__ void __launch_bounds__(Shape<T, kSize, 2>::kMostThreads, 1) forward_kernel(const __grid_constant__ Job job) {
  const Rwkv7Forward& p = job.p;
  const TimeSplit& split = job.split;
  if (p.o == nullptr || (split.shortest > 0 && !job.summarises)) admit_next_kernel();
  const auto [task, segment] = Share(job);
  if (!job.filter.takes(segment.head)) return await_series(split);
  if (!segment.exists() || (job.summarises && segment.is_last()) || (task == Task::map && segment.is_first())) return;
  const HeadStates states(p, segment.head);
  if (task == Task::outputs && segment.is_first()) zero_unserved_outputs<T>(p, segment.head, states.skipped);
  // A lone chunk has no checkpoint.
  if (states.skipped || (p.o == nullptr && p.final_state == nullptr && segment.head.length <= kChunk))
    return await_series(split);
  if constexpr (kIsBf16<T>) {
    const bool one_part =
        job.filter.verdicts != nullptr ? !job.filter.is_second_round : !segment_repeats(p.in, segment);
    if (one_part && run_block<Shape<T, kSize, 1>>(job, segment, states, task, false)) return;
    run_block_apart<Shape<T, kSize, 2>>(job, one_part);
  } else {
    run_block<Shape<T, kSize, 2>>(job, segment, states, task, false);
  }
}

}  // namespace

Status launch_forward(const Rwkv7Forward& args, const Plan& plan, HeadFilter filter, Stream stream) {
  const Boundaries boundaries(args.in, plan.split, args.workspace.data);
  const Config config = plan.config;
  const auto kernel =
      args.in.dtype == DType::fp16
          ? (config.size == 64 ? forward_kernel<__half, 64> : forward_kernel<__half, 128>)
          : (config.size == 64 ? forward_kernel<__nv_bfloat16, 64> : forward_kernel<__nv_bfloat16, 128>);
  const auto run = [&](bool summarises, Crew crew) {
    Job job{
        args,      Sources(args.in), plan.split, boundaries, filter, config.parts, {crew.slots, crew.two_part_slots},
        summarises};
    // States do not depend on r, so it need not come from memory. With k, no more chunks fail the range test.
    if (summarises || args.o == nullptr) job.p.in.r = args.in.k, job.p.in.scale = 1;
    const int64_t blocks =
        (summarises ? 2 * plan.split.items : plan.split.items + plan.split.places) * plan.split.heads;
    // The verdicts are final only when the first round has ended.
    const bool follows_early =
        filter.is_second_round && (plan.split.first_head > 0 || (!summarises && plan.split.side_by_side()));
    return for_each_launch(plan.split, blocks, [&](unsigned first, int64_t count) {
      const Grid grid{.blocks = count,
                      .threads = (config.consumers() + crew.producers) * kWarp,
                      .shared_bytes = std::max(crew.slots * config.slot_bytes(),
                                               crew.two_part_slots * config.in_two_parts().slot_bytes()),
                      .early_start = first > 0 || follows_early};
      job.first_block = first;
      return launch(kernel_name(plan.split, false), kernel, grid, stream, job);
    });
  };
  if (plan.split.side_by_side()) {
    Status status = run(true, plan.summary_crew);
    if (status.ok()) status = launch_scan(args.in, plan.split, boundaries, filter, Direction::forwards, stream);
    if (!status.ok()) return status;
  }
  return run(false, plan.crew);
}

}  // namespace warpgauge::rwkv7::chunked
