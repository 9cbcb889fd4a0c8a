// The gradients in fp32, for any K, V and type. With S and S' the states around a token, and G the gradient of S':
//   dr = S' do;  dk = G v;  db = G sa;  da = S dsa;  dw = exp(w) rowsum(G * S)
//
// Once the sweeps have left sa, dsa and checkpoints of S and G, rows do not mix, and nor do segments. A thread takes
// eight tokens of one row through every column, so all five sums stay in its registers. Four lanes make a segment, and
// hand each other the state and its gradient by a scan.
#include <algorithm>

#include "rwkv7/recurrent/traces.cuh"
#include "rwkv7/states.cuh"

namespace warpgauge::rwkv7::recurrent {
namespace {

constexpr int kSteps = 8;  // Of one thread.
constexpr int kParts = kSegment / kSteps;
constexpr int kRows = 32;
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
  float r[kSteps], k[kSteps], a[kSteps], b[kSteps], decay[kSteps];
  float whole_decay = 1;
  float sums[kSteps][kGradients] = {};

  __device__ static int index() { return threadIdx.x % kParts; }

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

// Calls `visit(row of the tile, whether it exists, position in a (K, V) matrix)` for this lane's column.
template <class Visit>
__device__ void for_own_rows(const Rwkv7Inputs& in, int first_row, int col, Visit visit) {
#pragma unroll
  for (int first = 0; first < kRows; first += kThreads / kWarp) {
    const int row = first + warp_id();
    visit(row, first_row + row < in.key_dim && col < in.value_dim, (first_row + row) * in.value_dim + col);
  }
}

template <class T>
__device__ void stage(const Rwkv7Backward& p, const Traces& traces, const Head& head, int first_step, int first_row,
                      int col, Tile& tile) {
  const Rwkv7Inputs& in = p.in;
#pragma unroll
  for (int first = 0; first < kSegment; first += kThreads / kWarp) {
    const int token = first + warp_id(), step = first_step + token;
    const int64_t at = head.row(step) * in.value_dim + col, traced = traces.line(head, step) + col;
    tile.entries[lane_id()][token + token / kSteps] =
        step < head.length && col < in.value_dim
            ? Entry{load_as<T>(in.v, at), traces.sa[traced], load_as<T>(p.d_o, at), traces.dsa[traced]}
            : Entry{};
  }
  const float* state =
      static_cast<const float*>(p.checkpoints.data) + head.checkpoint(first_step, kSegment) * in.key_dim * in.value_dim;
  const float* gradient = traces.gradient(in, head, first_step);
  for_own_rows(in, first_row, col, [&](int row, bool exists, int at) {
    tile.state[row][lane_id()] = exists && head.length > 0 ? state[at] : 0;
    tile.gradient[row][lane_id()] = exists ? gradient[at] : 0;
  });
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

  Part part;
#pragma unroll
  for (int t = 0; t < kSteps; ++t) {
    const Channel channel =
        own_step + t < head.length ? load_channel<T>(in, head.row(own_step + t), first_row + row) : Channel{};
    part.r[t] = channel.r, part.k[t] = channel.k, part.a[t] = channel.a, part.b[t] = channel.b;
    part.whole_decay *= part.decay[t] = channel.decayed(1);
  }
  for (int first_col = 0; first_col < in.value_dim; first_col += kColumns) {
    stage<T>(p, traces, head, first_step, first_row, first_col + lane_id(), tile);
    __syncthreads();
    const bool is_first = Part::index() == 0;
#pragma unroll 1
    for (int col = 0, count = min(kColumns, in.value_dim - first_col); col < count; ++col) {
      const float before = part.add_column(&tile.entries[col][Part::index() * (kSteps + 1)],
                                           is_first ? tile.state[row][col] : 0, tile.gradient[row][col]);
      if (is_first) tile.state[row][col] = before;
    }
    __syncthreads();
    if (segment > 0 || p.dinitial_state == nullptr) continue;
    // Each thread takes out what it will itself put in next.
    for_own_rows(in, first_row, first_col + lane_id(), [&](int own, bool exists, int at) {
      if (exists) p.dinitial_state[head.index * in.key_dim * in.value_dim + at] = tile.state[own][lane_id()];
    });
  }
#pragma unroll
  for (int t = 0; t < kSteps; ++t) {
    part.sums[t][kW] *= part.decay[t];
    if (own_step + t < head.length && first_row + row < in.key_dim)
      store_channel_gradients<T>(p, head.row(own_step + t), first_row + row, part.sums[t]);
  }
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
