// The gradients in fp32, for any K, V and type. With S and S' the states around a token, and G the gradient of S':
//   dr = S' do;  dk = G v;  db = G sa;  da = S dsa;  dw = exp(w) rowsum(G * S)
//
// Once the sweeps have left sa, dsa and checkpoints of S and G, rows do not mix, and nor do segments. A thread takes
// eight tokens of one row through every column, so all five sums stay in its registers. Four lanes make a segment, and
// hand each other the state and its gradient by a scan. Loads past an edge are clamped to it, since without branches
// they are all in flight at once.
#include <cuda_pipeline.h>

#include <algorithm>

#include "rwkv7/recurrent/traces.cuh"
#include "rwkv7/states.cuh"

namespace warpgauge::rwkv7::recurrent {
namespace {

constexpr int kSteps = 8;  // Of one thread.
constexpr int kParts = kSegment / kSteps;
constexpr int kRows = kSegment;
constexpr int kThreads = kRows * kParts;
constexpr int kColumns = kWarp;  // Of a tile.

struct alignas(16) Entry {
  float v, sa, d_o, dsa;
};

// Padded, so that neither the parts nor neighbouring columns share a bank.
struct Tile {
  Entry entries[kColumns][kParts * (kSteps + 1) + 1];
  float state[kRows][kColumns + 1], gradient[kRows][kColumns + 1];
};

// The last one that starts at this slot of checkpoints or before.
__device__ unsigned sequence_at(const Rwkv7Inputs& in, int64_t slot) {
  unsigned low = 0;
  for (unsigned high = in.sequences; high - low > 1;) {
    const unsigned middle = (low + high) / 2;
    (int64_t{Head(in, middle * in.heads).start} / kSegment + middle <= slot ? low : high) = middle;
  }
  return low;
}

// One row's coefficients and sums for a part of a segment.
struct Part {
  float r[kSteps] = {}, k[kSteps] = {}, a[kSteps], b[kSteps], decay[kSteps];
  float whole_decay = 1;
  float sums[kSteps][kGradients] = {};

  __device__ static int index() { return threadIdx.x % kParts; }

  // `element(t)` is where token t lies in the inputs. Tokens from `count` on change nothing.
  template <class T, class Element>
  __device__ void load(const Rwkv7Inputs& in, int count, Element element) {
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
      const bool exists = t < count;
      r[t] = exists ? in.scale * r[t] : 0, k[t] = exists ? k[t] : 0;
      a[t] = exists ? ab.x : 0, b[t] = exists ? ab.y : 0;
      whole_decay *= decay[t] = !exists ? 1 : w[t] < -0.25F ? expf(w[t]) : 1 + exp_less_one(w[t]);
    }
  }

  template <class T, class Element>
  __device__ void store(const Rwkv7Backward& p, int count, Element element) {
    float2 sources[kSteps];
#pragma unroll
    for (int t = 0; t < kSteps; ++t) sources[t] = load_sources<T>(p.in, element(t));
#pragma unroll
    for (int t = 0; t < kSteps; ++t) {
      sums[t][kW] *= decay[t];
      if (t < count) store_channel_gradients<T>(p, element(t), sources[t], sums[t]);
    }
  }

  // From the segment's first state and last gradient. Returns the gradient before this part.
  __device__ float add_column(const Entry* column, float first_state, float last_gradient) {
    Entry entries[kSteps];
    float into_state[kSteps], into_gradient[kSteps];
#pragma unroll
    for (int t = 0; t < kSteps; ++t) entries[t] = column[t];
#pragma unroll
    for (int t = 0; t < kSteps; ++t) {
      into_state[t] = fmaf(b[t], entries[t].sa, k[t] * entries[t].v);
      into_gradient[t] = r[t] * entries[t].d_o;
      if (t > 0) into_gradient[t - 1] = fmaf(a[t], entries[t].dsa, into_gradient[t - 1]);
    }
    float own_state = into_state[0], own_gradient = into_gradient[kSteps - 1];
#pragma unroll
    for (int t = 1; t < kSteps; ++t) {
      own_state = fmaf(decay[t], own_state, into_state[t]);
      own_gradient = fmaf(decay[kSteps - t], own_gradient, into_gradient[kSteps - 1 - t]);
    }
    own_gradient = fmaf(decay[0], own_gradient, a[0] * entries[0].dsa);

    float states[kSteps + 1] = {first_state}, gradient = last_gradient;
#pragma unroll
    for (int round = 1; round < kParts; ++round) {
      const float earlier = __shfl_sync(kAllLanes, fmaf(whole_decay, states[0], own_state), lane_id() + kWarp - 1);
      const float later = __shfl_sync(kAllLanes, fmaf(whole_decay, gradient, own_gradient), lane_id() + 1);
      if (index() > 0) states[0] = earlier;
      if (index() < kParts - 1) gradient = later;
    }
    const float before = fmaf(whole_decay, gradient, own_gradient);
#pragma unroll
    for (int t = 0; t < kSteps; ++t) states[t + 1] = fmaf(decay[t], states[t], into_state[t]);
#pragma unroll
    for (int t = kSteps - 1; t >= 0; --t) {
      gradient = fmaf(t + 1 < kSteps ? decay[(t + 1) % kSteps] : 1, gradient, into_gradient[t]);
      sums[t][kR] = fmaf(states[t + 1], entries[t].d_o, sums[t][kR]);
      sums[t][kW] = fmaf(gradient, states[t], sums[t][kW]);
      sums[t][kK] = fmaf(gradient, entries[t].v, sums[t][kK]);
      sums[t][kA] = fmaf(states[t], entries[t].dsa, sums[t][kA]);
      sums[t][kB] = fmaf(gradient, entries[t].sa, sums[t][kB]);
    }
    return before;
  }
};

template <class T>
__device__ void stage(const Rwkv7Backward& p, const Traces& traces, const Head& head, int first_step, int first_row,
                      int col, Tile& tile) {
  const Rwkv7Inputs& in = p.in;
  constexpr int kWarps = kThreads / kWarp, kEach = kRows / kWarps;
  if (col >= in.value_dim) return;
  const auto entry = [&](int token) -> Entry& { return tile.entries[lane_id()][token + token / kSteps]; };
  const auto copy = [](float& to, const float* from, bool exists) {
    if (exists)
      __pipeline_memcpy_async(&to, from, sizeof to);
    else
      to = 0;
  };
  const float* state =
      static_cast<const float*>(p.checkpoints.data) + head.checkpoint(first_step, kSegment) * in.key_dim * in.value_dim;
  const float* gradient = traces.gradient(in, head, first_step);
#pragma unroll 1
  for (int own = warp_id(); own < kRows; own += kWarps) {
    const int at = (first_row + own) * in.value_dim + col, step = first_step + own;
    copy(tile.state[own][lane_id()], state + at, first_row + own < in.key_dim && head.length > 0);
    copy(tile.gradient[own][lane_id()], gradient + at, first_row + own < in.key_dim);
    copy(entry(own).sa, traces.sa + traces.line(head, step) + col, step < head.length);
    copy(entry(own).dsa, traces.dsa + traces.line(head, step) + col, step < head.length);
  }
  __pipeline_commit();
  float v[kEach] = {}, d_o[kEach] = {};
  if (head.length > 0) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int64_t at = head.row(min(first_step + i * kWarps + warp_id(), head.length - 1)) * in.value_dim + col;
      v[i] = load_as<T>(in.v, at), d_o[i] = load_as<T>(p.d_o, at);
    }
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int own = i * kWarps + warp_id();
    const bool exists = first_step + own < head.length;
    entry(own).v = exists ? v[i] : 0, entry(own).d_o = exists ? d_o[i] : 0;
  }
  __pipeline_wait_prior(0);
}

template <class T>
__global__ void __launch_bounds__(kThreads, 3)
    rows_kernel(const __grid_constant__ Rwkv7Backward p, const __grid_constant__ Traces traces, unsigned row_tiles) {
  const Rwkv7Inputs& in = p.in;
  Tile& tile = *dynamic_shared<Tile>();
  const unsigned slot = blockIdx.x / row_tiles / traces.heads;
  const Head head = traces.head_of(in, sequence_at(in, slot), blockIdx.x / row_tiles % traces.heads);
  const int64_t segment = int64_t{slot} - head.start / kSegment - head.sequence;
  if (segment < 0 || segment * kSegment >= max(head.length, 1)) return;
  const int first_step = segment * kSegment, own_step = first_step + Part::index() * kSteps;
  const int first_row = blockIdx.x % row_tiles * kRows, row = threadIdx.x / kParts;
  if (segment == 0 && first_row == 0) zero_padding_gradients<T>(p, head);

  const int count = min(kSteps, head.length - own_step);
  const auto element = [&](int t) {
    return head.row(min(own_step + t, head.length - 1)) * in.key_dim + min(first_row + row, in.key_dim - 1);
  };

  Part part;
  part.load<T>(in, count, element);
  for (int first_col = 0; first_col < in.value_dim; first_col += kColumns) {
    stage<T>(p, traces, head, first_step, first_row, first_col + lane_id(), tile);
    __syncthreads();
    const bool is_first = Part::index() == 0;
#pragma unroll 1
    for (int col = 0, cols = min(kColumns, in.value_dim - first_col); col < cols; ++col) {
      const float before = part.add_column(&tile.entries[col][Part::index() * (kSteps + 1)],
                                           is_first ? tile.state[row][col] : 0, tile.gradient[row][col]);
      if (is_first) tile.state[row][col] = before;
    }
    __syncthreads();
    if (segment > 0 || p.dinitial_state == nullptr) continue;
    // Each thread takes out what it will itself put in next.
    const int col = first_col + lane_id();
    for (int own = warp_id(); own < min(kRows, in.key_dim - first_row) && col < in.value_dim; own += kThreads / kWarp)
      p.dinitial_state[(head.index * in.key_dim + first_row + own) * in.value_dim + col] = tile.state[own][lane_id()];
  }
  if (count > 0 && first_row + row < in.key_dim) part.store<T>(p, count, element);
}

int traced_width(const Rwkv7Inputs& in) { return round_up(in.value_dim, 4); }
int64_t slots_of(const Rwkv7Inputs& in) { return in.tokens / kSegment + in.sequences; }

}  // namespace

size_t scratch_per_head(const Rwkv7Inputs& in) {
  return sizeof(float) * (2 * in.tokens * traced_width(in) + slots_of(in) * in.key_dim * in.value_dim);
}

Status launch_backward(const Rwkv7Backward& args, bool saved, const Plan& plan, Workspace scratch, Stream stream) {
  const Rwkv7Inputs& in = args.in;
  const int most_heads = std::min<size_t>(in.heads, scratch.bytes / scratch_per_head(in));
  const unsigned row_tiles = ceil_div(in.key_dim, kRows);
  Status status;
  for (int first = 0; first < in.heads && status.ok(); first += most_heads) {
    const int heads = std::min(most_heads, in.heads - first);
    const int64_t traced = in.tokens * heads * traced_width(in);
    float* const memory = static_cast<float*>(scratch.data);
    const Traces traces{first, heads, traced_width(in), memory, memory + traced, memory + 2 * traced};
    status = launch_sweeps(args, saved, traces, plan.layout, stream);
    if (!status.ok()) break;
    status = with_type(in.dtype, [&]<class T>(T) {
      return launch("recurrent", rows_kernel<T>, {slots_of(in) * heads * row_tiles, kThreads, sizeof(Tile)}, stream,
                    args, traces, row_tiles);
    });
  }
  return status;
}

}  // namespace warpgauge::rwkv7::recurrent
