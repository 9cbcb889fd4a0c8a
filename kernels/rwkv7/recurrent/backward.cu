// The gradients in fp32, for any K, V and type. With S and S' the states around a token, and G the gradient of S':
//   dr = S' do;  dk = G v;  db = G sa;  da = S dsa;  dw = exp(w) rowsum(G * S)
//
// Once the sweeps have left sa, dsa and checkpoints of S and G, rows do not mix, and nor do segments. No state inside a
// segment is formed: a row's products with the tokens' vectors follow the same recurrence as the row itself. A thread
// takes one part of a segment, of one row. Nothing is divided by a decay, so any decay is as exact as a weak one.
#include <algorithm>

#include "rwkv7/recurrent/products.cuh"
#include "rwkv7/states.cuh"

namespace warpgauge::rwkv7::recurrent {
namespace {

constexpr int kParts = kRowThreads / kRows;
constexpr int kSteps = kSegment / kParts;

// What the parts of a row tell each other. Their tokens' weights take the places of the products that they have read.
struct Shared {
  ProductMemory memory;
  float2 sources[kSegment][kRows];  // Of a and b, for which there are no registers to spare.
  float whole_decays[kParts][kRows];
  float own_state_by_gradient[kParts][kRows];          // What a part adds to the state, times the last gradient.
  float state_by_own_gradient[kParts][kParts][kRows];  // One part's first state, times what a later one adds to G.

  __device__ float2& read_weights(int token, int row) { return memory.products.of_state[token][row]; }
  __device__ float2& write_weights(int token, int row) { return memory.products.of_gradient[token][row]; }
};

// Sequence s has its segments from the place start / kSegment + s on. Gives the last that starts at `place` or before.
__device__ unsigned sequence_at(const Rwkv7Inputs& in, int64_t place) {
  unsigned low = 0;
  for (unsigned high = in.sequences; high - low > 1;) {
    const unsigned middle = (low + high) / 2;
    (int64_t{Head(in, middle * in.heads).start} / kSegment + middle <= place ? low : high) = middle;
  }
  return low;
}

__device__ float dot(float2 one, float2 other) { return fmaf(one.x, other.x, one.y * other.y); }

// The product of a row with (do, dsa), after a token has written to it with weights (k, b).
__device__ float2 add_write(float2 sums, float2 weights, Overlap overlap) {
  return {fmaf(weights.x, overlap.v_do, fmaf(weights.y, overlap.sa_do, sums.x)),
          fmaf(weights.x, overlap.v_dsa, fmaf(weights.y, overlap.sa_dsa, sums.y))};
}

// The product of a row's gradient with (v, sa), after a token has read from it with weights (r, a).
__device__ float2 add_read(float2 sums, float2 weights, Overlap overlap) {
  return add_write(sums, weights, {overlap.v_do, overlap.sa_do, overlap.v_dsa, overlap.sa_dsa});
}

__device__ float2 times(float factor, float2 pair) { return {factor * pair.x, factor * pair.y}; }

struct Part {
  float r[kSteps] = {}, k[kSteps] = {}, a[kSteps], b[kSteps], decay[kSteps];
  float2 of_state[kSteps], of_gradient[kSteps];

  __device__ static int index() { return threadIdx.x / kRows; }
  __device__ static int row() { return threadIdx.x % kRows; }
  __device__ static int token(int t) { return index() * kSteps + t; }

  // `element(t)` is where token t lies in the inputs. Tokens from `count` on change nothing.
  template <class T, class Element>
  __device__ void load(const Rwkv7Inputs& in, int count, Element element, Shared& shared) {
    float w[kSteps] = {};
    float2 sources[kSteps] = {};
    if (count > 0) {
#pragma unroll
      for (int t = 0; t < kSteps; ++t) {
        r[t] = load_as<T>(in.r, element(t)), k[t] = load_as<T>(in.k, element(t));
        sources[t] = load_sources<T>(in, element(t));
      }
      if (in.fp32_w) {
#pragma unroll
        for (int t = 0; t < kSteps; ++t) w[t] = load_as<float>(in.w, element(t));
      } else {
#pragma unroll
        for (int t = 0; t < kSteps; ++t) w[t] = load_as<T>(in.w, element(t));
      }
    }
#pragma unroll
    for (int t = 0; t < kSteps; ++t) {
      const float2 ab = low_rank(is_gated(in), sources[t].x, sources[t].y);
      shared.sources[token(t)][row()] = sources[t];
      const bool exists = t < count;
      r[t] = exists ? in.scale * r[t] : 0, k[t] = exists ? k[t] : 0;
      a[t] = exists ? ab.x : 0, b[t] = exists ? ab.y : 0;
      decay[t] = !exists ? 1 : w[t] < -0.25F ? expf(w[t]) : 1 + exp_less_one(w[t]);
    }
  }

  // Takes the products, and leaves the tokens' weights as they act at the part's edges.
  __device__ void exchange(Shared& shared) {
    float before = 1, after = 1, own_state_by_gradient = 0;
#pragma unroll
    for (int t = 0; t < kSteps; ++t) {
      of_state[t] = shared.read_weights(token(t), row());
      shared.read_weights(token(t), row()) = times(before, {r[t] * decay[t], a[t]});
      before *= decay[t];
    }
#pragma unroll
    for (int t = kSteps - 1; t >= 0; --t) {
      const float2 weights = times(after, {k[t], b[t]});
      of_gradient[t] = shared.write_weights(token(t), row());
      shared.write_weights(token(t), row()) = weights;
      own_state_by_gradient += dot(weights, of_gradient[t]);
      after *= decay[t];
    }
    shared.whole_decays[index()][row()] = before;
    shared.own_state_by_gradient[index()][row()] = own_state_by_gradient;
  }

  // Brings the products from the segment's first state and last gradient to the part's.
  __device__ void pass_other_parts(Shared& shared) {
    const auto& overlaps = shared.memory.products.overlaps;
#pragma unroll 1
    for (int earlier = 0; earlier < index(); ++earlier) {
      float state_by_own_gradient = 0;
#pragma unroll
      for (int t = 0; t < kSteps; ++t) {
        state_by_own_gradient += dot(shared.read_weights(token(t), row()), of_state[t]);
        of_state[t] = times(shared.whole_decays[earlier][row()], of_state[t]);
      }
#pragma unroll 2
      for (int writer = earlier * kSteps; writer < (earlier + 1) * kSteps; ++writer) {
        const float2 weights = shared.write_weights(writer, row());
#pragma unroll
        for (int t = 0; t < kSteps; ++t) of_state[t] = add_write(of_state[t], weights, overlaps[writer][token(t)]);
      }
      shared.state_by_own_gradient[earlier][index()][row()] = state_by_own_gradient;
    }
#pragma unroll 1
    for (int later = kParts - 1; later > index(); --later) {
#pragma unroll
      for (float2& sums : of_gradient) sums = times(shared.whole_decays[later][row()], sums);
#pragma unroll 2
      for (int reader = later * kSteps; reader < (later + 1) * kSteps; ++reader) {
        const float2 weights = shared.read_weights(reader, row());
#pragma unroll
        for (int t = 0; t < kSteps; ++t) of_gradient[t] = add_read(of_gradient[t], weights, overlaps[token(t)][reader]);
      }
    }
  }

  // The part's first state, times its last gradient.
  __device__ static float state_by_gradient(const Shared& shared) {
    float sum = shared.memory.products.state_by_gradient[row()];
    for (int earlier = 0; earlier < index(); ++earlier)
      sum = fmaf(shared.whole_decays[earlier][row()], sum, shared.own_state_by_gradient[earlier][row()]);
    for (int later = kParts - 1; later > index(); --later)
      sum = fmaf(shared.whole_decays[later][row()], sum, shared.state_by_own_gradient[index()][later][row()]);
    return sum;
  }

  // Takes the state through the part's tokens, and calls `store(t, gradients)` for each.
  template <class Store>
  __device__ void finish(const Shared& shared, Store store) {
    float by_last_gradient = state_by_gradient(shared);
#pragma unroll
    for (int t = 0; t < kSteps; ++t) {
      const float2 weights{k[t], b[t]};
      const float da = of_state[t].y;
      float dk = of_gradient[t].x, db = of_gradient[t].y, by_gradient = by_last_gradient;
#pragma unroll
      for (int u = kSteps - 1; u >= t; --u) {
        const Overlap overlap = shared.memory.products.overlaps[token(t)][token(u)];
        const auto go_back = [&](float& sum, float with_do, float with_dsa) {
          sum = fmaf(r[u], with_do, sum);
          if (u > t) sum = fmaf(decay[u], sum, a[u] * with_dsa);
        };
        go_back(dk, overlap.v_do, overlap.v_dsa), go_back(db, overlap.sa_do, overlap.sa_dsa);
        go_back(by_gradient, of_state[u].x, of_state[u].y);
        of_state[u] = add_write(times(decay[t], of_state[u]), weights, overlap);
      }
      by_last_gradient = fmaf(decay[t], by_last_gradient, dot(weights, of_gradient[t]));
      store(t, {of_state[t].x, decay[t] * by_gradient, dk, da, db});
    }
  }
};

template <class T, bool kAligned>
__global__ void __launch_bounds__(kRowThreads, 2)
    rows_kernel(const __grid_constant__ Rwkv7Backward p, const __grid_constant__ Traces traces,
                const chunked::HeadVerdict* verdicts, unsigned row_tiles) {
  const Rwkv7Inputs& in = p.in;
  Shared& shared = *dynamic_shared<Shared>();
  const unsigned place = blockIdx.x / row_tiles / traces.heads;
  const Head head = traces.head_of(in, sequence_at(in, place), blockIdx.x / row_tiles % traces.heads);
  const int64_t segment = int64_t{place} - head.start / kSegment - head.sequence;
  const int first_row = blockIdx.x % row_tiles * kRows, row = first_row + Part::row();
  if (segment == 0 && first_row == 0) zero_padding_gradients<T>(p, head);
  if (segment < 0 || segment * kSegment >= head.length) return;
  const int first_step = segment * kSegment, own_step = first_step + Part::token(0);
  if (const int step = first_step + threadIdx.x; threadIdx.x < kSegment && step < head.length) {
    const int64_t at = head.row(step) * in.key_dim + first_row;
    for (const void* tensor : {in.r, in.k, a_source(in), b_source(in)}) prefetch(static_cast<const T*>(tensor) + at);
    prefetch(static_cast<const char*>(in.w) + at * (in.fp32_w ? sizeof(float) : sizeof(T)));
  }
  const FactorLoader<T, kAligned> loader(p, traces, head, first_step, first_row);
  if (kIsBf16<T> && kAligned && verdicts != nullptr && !verdicts[head.index].needs_two_parts())
    make_products<TensorSums>(loader, in.value_dim, shared.memory);
  else
    make_products<ExactSums>(loader, in.value_dim, shared.memory);

  // Loads past an edge are clamped to it, since without branches they are all in flight at once.
  const int count = row < in.key_dim ? min(kSteps, head.length - own_step) : 0;
  const auto element = [&](int t) { return head.row(min(own_step + t, head.length - 1)) * in.key_dim + row; };
  Part part;
  part.load<T>(in, count, element, shared);
  __syncthreads();
  part.exchange(shared);
  __syncthreads();
  if (row < in.key_dim) part.pass_other_parts(shared);
  __syncthreads();
  if (count <= 0) return;
  part.finish(shared, [&](int t, const float(&gradients)[kGradients]) {
    if (t < count) store_channel_gradients<T>(p, element(t), shared.sources[Part::token(t)][Part::row()], gradients);
  });
}

}  // namespace

Status launch_rows(const Rwkv7Backward& args, const Traces& traces, const chunked::HeadVerdict* verdicts,
                   Stream stream) {
  const Rwkv7Inputs& in = args.in;
  const unsigned row_tiles = ceil_div(in.key_dim, kRows);
  const bool aligned = in.value_dim % 4 == 0 && aligned_to(16, in.v, args.d_o, in.initial_state, args.dfinal_state);
  const int64_t places = in.tokens / kSegment + in.sequences;
  return with_type(in.dtype, [&]<class T>(T) {
    return launch("recurrent", aligned ? rows_kernel<T, true> : rows_kernel<T, false>,
                  {places * traces.heads * row_tiles, kRowThreads, sizeof(Shared)}, stream, args, traces, verdicts,
                  row_tiles);
  });
}

Status launch_backward(const Rwkv7Backward& args, bool saved, const Plan& plan, Workspace scratch, Stream stream) {
  const Rwkv7Inputs& in = args.in;
  const int most_heads = std::min<size_t>(in.heads, scratch.bytes / Traces::bytes_per_head(in));
  Status status;
  for (int first = 0; first < in.heads && status.ok(); first += most_heads) {
    const Traces traces = Traces::at(scratch.data, in, first, std::min(most_heads, in.heads - first));
    status = launch_sweeps(args, saved, traces, plan.layout, stream);
    if (status.ok()) status = launch_rows(args, traces, nullptr, stream);
  }
  return status;
}

}  // namespace warpgauge::rwkv7::recurrent
