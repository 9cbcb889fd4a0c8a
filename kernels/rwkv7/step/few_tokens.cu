// A few tokens for each sequence, as in decoding with or without speculation.
//
// The state is all the traffic. It is loaded into registers before anything else, and stored after the last token. A
// warp owns whole columns, so that a token needs shuffles but no barrier.
#include "rwkv7/kernels.cuh"
#include "rwkv7/states.cuh"

namespace warpgauge::rwkv7 {
namespace {

constexpr int kBlocksAhead = 4;  // For each multiprocessor.

template <class StateIn, int kKeysIn, int kRowsIn, int kThreadsIn>
struct Layout {
  using State = StateIn;
  static constexpr int kKeys = kKeysIn;  // K, padded.
  static constexpr int kRows = kRowsIn;  // Of one thread.
  static constexpr int kColumnsEach = 4;
  static constexpr int kThreads = kThreadsIn;
  static constexpr int kRowLanes = kKeys / kRows;
  static constexpr int kColumnLanes = kWarp / kRowLanes;
  static constexpr int kWarpColumns = kColumnLanes * kColumnsEach;
  static constexpr int kMostColumns = kThreads / kWarp * kWarpColumns;
  static constexpr int kTokens = kKeys <= 128 ? 8 : 4;

  struct alignas(sizeof(State) * kColumnsEach) Stored {
    State of[kColumnsEach];
  };
  struct alignas(16) Token {
    float r[kKeys], decay_less_one[kKeys], k[kKeys], a[kKeys], b[kKeys], v[kMostColumns];
  };
};

template <class T, class L>
__device__ void stage(const Rwkv7Inputs& in, const Head& head, int first_step, int first_col,
                      typename L::Token* tokens) {
  const int count = min(L::kTokens, head.length - first_step);
  const int key = threadIdx.x % L::kKeys;
  const bool gated = is_gated(in);
  // All loads of a batch are in flight before the first is used.
  constexpr int kBatch = 4;
  constexpr int kTokensApart = L::kThreads > L::kKeys ? L::kThreads / L::kKeys : 1;
  for (int own = key; own < L::kKeys; own += L::kThreads) {
    for (int first = threadIdx.x / L::kKeys; first < count; first += kBatch * kTokensApart) {
      struct {
        T r, k, first, second, v, narrow_w;
        float w;
      } raw[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int token = first + i * kTokensApart;
        const int64_t row = head.row(first_step + token), at = row * in.key_dim + own;
        const auto element = [&](const void* tensor) { return static_cast<const T*>(tensor)[at]; };
        if (token < count && own < L::kMostColumns && first_col + own < in.value_dim)
          raw[i].v = static_cast<const T*>(in.v)[row * in.value_dim + first_col + own];
        if (token >= count || own >= in.key_dim) continue;
        raw[i].r = element(in.r), raw[i].k = element(in.k), raw[i].first = element(a_source(in)),
        raw[i].second = element(b_source(in));
        if (in.fp32_w)
          raw[i].w = load_as<float>(in.w, at);
        else
          raw[i].narrow_w = element(in.w);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kTokensApart >= count) break;
        typename L::Token& to = tokens[first + i * kTokensApart];
        const float2 ab = low_rank(gated, raw[i].first, raw[i].second);
        to.r[own] = raw[i].r, to.k[own] = raw[i].k, to.a[own] = ab.x, to.b[own] = ab.y;
        to.decay_less_one[own] = exp_less_one(raw[i].w + static_cast<float>(raw[i].narrow_w));
        if (own < L::kMostColumns) to.v[own] = raw[i].v;
      }
    }
  }
}

template <class L>
struct Patch {
  float state[L::kRows][L::kColumnsEach];

  __device__ static int column() { return warp_id() * L::kWarpColumns + lane_id() % L::kColumnLanes * L::kColumnsEach; }
  __device__ static int key(int row) { return (row / 4 * L::kRowLanes + lane_id() / L::kColumnLanes) * 4 + row % 4; }
  __device__ static float at_key(const float* channels, int row) {
    return Vector<float>::load(&channels[key(row / 4 * 4)])[row % 4];
  }

  // weights^T S
  __device__ void project(const float* weights, float (&sums)[L::kColumnsEach]) const {
#pragma unroll
    for (int col = 0; col < L::kColumnsEach; ++col) {
      float sum = 0;
#pragma unroll
      for (int row = 0; row < L::kRows; ++row) sum += at_key(weights, row) * state[row][col];
      sums[col] = strided_sum(sum, L::kColumnLanes);
    }
  }

  __device__ void advance(const typename L::Token& token) {
    float sa[L::kColumnsEach];
    project(token.a, sa);
#pragma unroll
    for (int at = 0; at < L::kRows * L::kColumnsEach; ++at) {
      const int row = at / L::kColumnsEach, col = at % L::kColumnsEach;
      const float v = Vector<float>::load(&token.v[column() + col / 4 * 4])[col % 4];
      float& element = state[row][col];
      element = fmaf(at_key(token.b, row), sa[col],
                     fmaf(at_key(token.k, row), v, fmaf(at_key(token.decay_less_one, row), element, element)));
    }
  }
};

template <class T, class L>
__global__ void __launch_bounds__(L::kThreads)
    few_tokens_kernel(const __grid_constant__ Rwkv7Forward p, unsigned column_tiles, unsigned lookahead, int below) {
  static_assert(L::kMostColumns <= L::kKeys);
  using Stored = typename L::Stored;
  __shared__ typename L::Token tokens[L::kTokens];
  const Rwkv7Inputs& in = p.in;
  // Beside another kernel, one block waits so that this one cannot end first.
  if (below == 0 || blockIdx.x == 0) await_previous_kernel();
  const Head head(in, blockIdx.x / column_tiles);
  if (below > 0 && head.length >= below) return;
  const HeadStates states(p, head);
  const int first_col = blockIdx.x % column_tiles * L::kMostColumns, col = first_col + Patch<L>::column();
  const auto exists = [&](StateMemory memory, int row) {
    return memory.data != nullptr && Patch<L>::key(row) < in.key_dim && col < in.value_dim;
  };
  const auto place = [&](StateMemory memory, int row) {
    return reinterpret_cast<Stored*>(static_cast<typename L::State*>(memory.data) +
                                     (Patch<L>::key(row) * in.value_dim + col));
  };
  Stored stored[L::kRows];
#pragma unroll
  for (int row = 0; row < L::kRows; ++row)
    stored[row] = exists(states.initial, row) ? *place(states.initial, row) : Stored{};
  if (first_col == 0) zero_unserved_outputs<T>(p, head, states.skipped);
  if (states.skipped) return;
  stage<T, L>(in, head, 0, first_col, tokens);
  if (threadIdx.x == 0 && first_col == 0) prefetch_later_state<typename L::State>(p, head, lookahead);

  Patch<L> patch;
#pragma unroll
  for (int at = 0; at < L::kRows * L::kColumnsEach; ++at)
    patch.state[at / L::kColumnsEach][at % L::kColumnsEach] = stored[at / L::kColumnsEach].of[at % L::kColumnsEach];
#pragma unroll 1
  for (int step = 0; step < head.length; ++step) {
    if (step % L::kTokens == 0) {
      if (step > 0) {
        __syncthreads();
        stage<T, L>(in, head, step, first_col, tokens);
      }
      __syncthreads();
    }
    const typename L::Token& token = tokens[step % L::kTokens];
    patch.advance(token);
    float o[L::kColumnsEach];
    patch.project(token.r, o);
    // Every lane has the sums, so each column is stored by another.
    const int own = lane_id() / L::kColumnLanes;
    float mine = 0;
#pragma unroll
    for (int at = 0; at < L::kColumnsEach; ++at) mine = at == own ? o[at] : mine;
    if (own < L::kColumnsEach && col < in.value_dim)
      static_cast<T*>(p.o)[head.row(step) * in.value_dim + col + own] = in.scale * mine;
  }
#pragma unroll
  for (int row = 0; row < L::kRows; ++row) {
    Stored rounded;
#pragma unroll
    for (int at = 0; at < L::kColumnsEach; ++at) rounded.of[at] = patch.state[row][at];
    if (exists(states.final, row)) *place(states.final, row) = rounded;
  }
}

template <class T, class L>
Status launch_layout(const Rwkv7Forward& args, int below, Stream stream) {
  const unsigned tiles = ceil_div(args.in.value_dim, L::kMostColumns);
  const Grid grid{.blocks = args.in.sequences * args.in.heads * tiles, .threads = L::kThreads, .early_start = true};
  return launch("few_tokens", few_tokens_kernel<T, L>, grid, stream, args, tiles,
                static_cast<unsigned>(current_device().multiprocessors * kBlocksAhead) / tiles, below);
}

}  // namespace

Status launch_few_tokens(const Rwkv7Forward& args, int below, Stream stream) {
  return with_type(args.in.dtype, [&]<class T>(T) {
    return with_type(args.pool.slots == nullptr ? DType::fp32 : args.pool.dtype, [&]<class State>(State) {
      if (args.in.key_dim <= 64) return launch_layout<T, Layout<State, 64, 8, 128>>(args, below, stream);
      return args.in.key_dim <= 128 ? launch_layout<T, Layout<State, 128, 16, 128>>(args, below, stream)
                                    : launch_layout<T, Layout<State, 256, 16, 128>>(args, below, stream);
    });
  });
}

}  // namespace warpgauge::rwkv7
