// The recurrence token by token in fp32, for any K, V and type.
//
// Each thread keeps a patch of the state in registers. The lanes that share a column are in one warp, so a^T S is a few
// shuffles, and that is all that one token waits for. The next tile of tokens is in flight meanwhile, and the sums for
// o are finished later from shared memory.
#include "rwkv7/kernels.cuh"
#include "rwkv7/states.cuh"

namespace warpgauge {
namespace rwkv7 {
namespace {

template <int kKeysIn, int kKeyLanesIn, int kColumnsEachIn, int kThreadsIn, bool kHasHelpersIn = false>
struct Layout {
  // As many threads again do the loads and stores, which shortens the path of a lone block.
  static constexpr bool kHasHelpers = kHasHelpersIn;
  static constexpr int kKeys = kKeysIn;  // K, padded.
  static constexpr int kKeyLanes = kKeyLanesIn;
  static constexpr int kColumnsEach = kColumnsEachIn;
  static constexpr int kThreads = kThreadsIn;
  static constexpr int kQuadsEach = kKeys / kKeyLanes / 4;
  static constexpr int kColumns = kThreads / kKeyLanes * kColumnsEach;
  static constexpr int kTokens = kKeys <= 128 ? 8 : 4;
  static constexpr int kUnroll = kQuadsEach * kColumnsEach <= 4 ? 4 : 2;
  static constexpr int kFetches = kTokens * kKeys / 4 / kThreads;
  static_assert(kSegment % kTokens == 0 && kColumns <= kKeys && kFetches * kThreads * 4 == kTokens * kKeys);

  struct alignas(4 * kColumnsEach) Columns {
    float of[kColumnsEach];
  };
  struct Token {
    Vector<float> r[kKeys / 4], decay_less_one[kKeys / 4], k[kKeys / 4], a[kKeys / 4], b[kKeys / 4];
    alignas(16) float v[kColumns];
  };
  struct Shared {
    Token tokens[2][kTokens];
    alignas(16) float partial_o[2][kTokens][kKeyLanes][kColumns + kWarp / kKeyLanes * kColumnsEach % kWarp];
  };
};

// Four elements as they were loaded. They are converted only when needed, so that the load does not stall.
template <class T>
__device__ Vector<T> fetch_quad(const void* tensor, int64_t at, int count, bool aligned) {
  const T* from = static_cast<const T*>(tensor) + at;
  if (count <= 0) return {};
  if (!aligned) return Vector<T>::gather(from, 0, min(count, 4), 0);
  if constexpr (sizeof(T) == 4) {
    return Vector<T>::load(from);
  } else {
    const uint2 words = *reinterpret_cast<const uint2*>(from);
    return {{words.x, words.y}};
  }
}

template <class T, class L>
struct Prefetch {
  Vector<T> r[L::kFetches], k[L::kFetches], first[L::kFetches], second[L::kFetches], v[L::kFetches];
  Vector<float> w[L::kFetches];

  __device__ static int token(int i) { return (i * L::kThreads + threadIdx.x % L::kThreads) / (L::kKeys / 4); }
  __device__ static int quad() { return threadIdx.x % (L::kKeys / 4); }

  __device__ void load(const Rwkv7Inputs& in, const Head& head, int first_step, int first_col, bool aligned) {
    if (aligned)
      load<true>(in, head, first_step, first_col);
    else
      load<false>(in, head, first_step, first_col);
  }

  template <bool kAligned>
  __device__ void load(const Rwkv7Inputs& in, const Head& head, int first_step, int first_col) {
#pragma unroll
    for (int i = 0; i < L::kFetches; ++i) {
      const int step = first_step + token(i);
      const int count = step < head.length ? in.key_dim - 4 * quad() : 0;
      const int64_t at = head.row(step) * in.key_dim + 4 * quad();
      r[i] = fetch_quad<T>(in.r, at, count, kAligned);
      k[i] = fetch_quad<T>(in.k, at, count, kAligned);
      first[i] = fetch_quad<T>(a_source(in), at, count, kAligned);
      second[i] = fetch_quad<T>(b_source(in), at, count, kAligned);
      w[i] = in.fp32_w ? fetch_quad<float>(in.w, at, count, kAligned)
                       : bit_cast<Vector<float>>(fetch_quad<T>(in.w, at, count, kAligned));
      const int col = first_col + 4 * quad();
      v[i] = fetch_quad<T>(in.v, head.row(step) * in.value_dim + col,
                           step < head.length && 4 * quad() < L::kColumns ? in.value_dim - col : 0, kAligned);
    }
  }

  __device__ void publish(const Rwkv7Inputs& in, typename L::Token* tokens) const {
    using Quad = Vector<float>;
#pragma unroll
    for (int i = 0; i < L::kFetches; ++i) {
      typename L::Token& to = tokens[token(i)];
      const auto ab = [&](int j) { return low_rank(is_gated(in), first[i][j], second[i][j]); };
      Quad::from([&](int j) { return r[i][j]; }).store(&to.r[quad()]);
      Quad::from([&](int j) { return k[i][j]; }).store(&to.k[quad()]);
      Quad::from([&](int j) { return ab(j).x; }).store(&to.a[quad()]);
      Quad::from([&](int j) { return ab(j).y; }).store(&to.b[quad()]);
      Quad::from([&](int j) {
        return exp_less_one(in.fp32_w ? w[i][j] : bit_cast<Vector<T>>(w[i])[j]);
      }).store(&to.decay_less_one[quad()]);
      if (4 * quad() < L::kColumns) Quad::from([&](int j) { return v[i][j]; }).store(&to.v[4 * quad()]);
    }
  }
};

template <class L>
struct Patch {
  using Columns = typename L::Columns;
  float state[L::kQuadsEach][4][L::kColumnsEach];

  // Neighbouring lanes read the same channels, which halves the cost of a 16-byte load from shared memory.
  static constexpr int kColumnLanes = kWarp / L::kKeyLanes;
  __device__ static int key_lane() { return lane_id() / kColumnLanes; }
  __device__ static int column() { return (warp_id() * kColumnLanes + lane_id() % kColumnLanes) * L::kColumnsEach; }
  __device__ static int quad(int q) { return q * L::kKeyLanes + key_lane(); }

  // Calls `visit(element, position in a (K, V) matrix)`.
  template <class Visit>
  __device__ void for_each(const Rwkv7Inputs& in, int first_col, Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * L::kQuadsEach; ++i) {
#pragma unroll
      for (int j = 0; j < L::kColumnsEach; ++j) {
        const int channel = 4 * quad(i / 4) + i % 4;
        const int col = first_col + column() + j;
        if (channel < in.key_dim && col < in.value_dim) visit(state[i / 4][i % 4][j], channel * in.value_dim + col);
      }
    }
  }

  // This thread's part of weights^T S.
  __device__ Columns project(const Vector<float>* weights) const {
    Columns sums{};
#pragma unroll
    for (int q = 0; q < L::kQuadsEach; ++q) {
      const auto weight = Vector<float>::load(&weights[quad(q)]);
#pragma unroll
      for (int at = 0; at < 4 * L::kColumnsEach; ++at)
        sums.of[at % L::kColumnsEach] +=
            weight[at / L::kColumnsEach] * state[q][at / L::kColumnsEach][at % L::kColumnsEach];
    }
    return sums;
  }

  __device__ Columns advance(const typename L::Token& token) {
    using Quad = Vector<float>;
    const Columns v = *reinterpret_cast<const Columns*>(&token.v[column()]);
    Columns sa = project(token.a);
#pragma unroll
    for (float& sum : sa.of) sum = strided_sum(sum, kColumnLanes);
#pragma unroll
    for (int q = 0; q < L::kQuadsEach; ++q) {
      const Quad less = Quad::load(&token.decay_less_one[quad(q)]), k = Quad::load(&token.k[quad(q)]),
                 b = Quad::load(&token.b[quad(q)]);
#pragma unroll
      for (int at = 0; at < 4 * L::kColumnsEach; ++at) {
        const int i = at / L::kColumnsEach, j = at % L::kColumnsEach;
        float& element = state[q][i][j];
        element = fmaf(b[i], sa.of[j], fmaf(k[i], v.of[j], fmaf(less[i], element, element)));
      }
    }
    return project(token.r);
  }
};

template <class T, class L, class Partials>
__device__ void write_outputs(const Rwkv7Forward& p, const Head& head, int first_step, int first_col,
                              const Partials& partials, bool aligned) {
  constexpr int kQuads = L::kColumns / 4;
#pragma unroll
  for (int first = 0; first < L::kTokens * kQuads; first += L::kThreads) {
    const int token = (first + threadIdx.x % L::kThreads) / kQuads;
    const int col = threadIdx.x % kQuads * 4;
    const int count = p.in.value_dim - first_col - col;
    if (token >= min(L::kTokens, head.length - first_step) || count <= 0) continue;
    float sums[4] = {};
#pragma unroll
    for (int lane = 0; lane < L::kKeyLanes; ++lane) {
      const auto part = Vector<float>::load(&partials[token][lane][col]);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[j] += part[j];
    }
    const auto o = Vector<T>::from([&](int j) { return p.in.scale * sums[j % 4]; });
    T* to = static_cast<T*>(p.o) + head.row(first_step + token) * p.in.value_dim + first_col + col;
    if (!aligned)
      o.scatter(to, 0, min(count, 4));
    else if constexpr (sizeof(T) == 4)
      o.store(to);
    else
      *reinterpret_cast<uint2*>(to) = {o.words[0], o.words[1]};
  }
}

template <class T, class L, bool kComputes, bool kMoves>
__device__ void run(const Rwkv7Forward& p, unsigned column_tiles, bool aligned) {
  const Rwkv7Inputs& in = p.in;
  auto& shared = *dynamic_shared<typename L::Shared>();
  const Head head(in, blockIdx.x / column_tiles);
  const int first_col = blockIdx.x % column_tiles * L::kColumns;
  const int64_t state_size = in.key_dim * in.value_dim;
  const auto sync_block = [] { barrier_wait<L::kThreads*(L::kHasHelpers ? 2 : 1)>(1); };
  Patch<L> patch{};
  const auto save = [&](auto* to) { patch.for_each(in, first_col, [&](float element, int at) { to[at] = element; }); };
  const HeadStates states(p, head);
  if (first_col == 0) zero_unserved_outputs<T>(p, head, states.skipped);
  if (states.skipped) return;
  Prefetch<T, L> next;
  if (kMoves) next.load(in, head, 0, first_col, aligned);
  if (kComputes) {
    states.initial.visit(
        [&](const auto* from) { patch.for_each(in, first_col, [&](float& element, int at) { element = from[at]; }); });
  }
  if (kMoves) {
    next.publish(in, shared.tokens[0]);
    next.load(in, head, L::kTokens, first_col, aligned);
  }
  sync_block();

  for (int step = 0, side = 0; step < head.length; step += L::kTokens, side ^= 1) {
    if (kMoves) {
      next.publish(in, shared.tokens[side ^ 1]);
      next.load(in, head, step + 2 * L::kTokens, first_col, aligned);
    }
    if (kComputes) {
      if (p.checkpoints.data != nullptr && step % kSegment == 0)
        save(static_cast<float*>(p.checkpoints.data) + head.checkpoint(step, kSegment) * state_size);
      const int count = min(L::kTokens, head.length - step);
#pragma unroll L::kUnroll
      for (int token = 0; token < count; ++token) {
        *reinterpret_cast<typename L::Columns*>(&shared.partial_o[side][token][patch.key_lane()][patch.column()]) =
            patch.advance(shared.tokens[side][token]);
      }
    }
    sync_block();
    if (kMoves && p.o != nullptr) write_outputs<T, L>(p, head, step, first_col, shared.partial_o[side], aligned);
  }
  if (kComputes) states.final.visit(save);
}

template <class T, class L>
__global__ void __launch_bounds__(L::kThreads*(L::kHasHelpers ? 2 : 1))
    recurrent_kernel(const __grid_constant__ Rwkv7Forward p, unsigned column_tiles, bool aligned) {
  if (threadIdx.x < L::kThreads)
    run<T, L, true, !L::kHasHelpers>(p, column_tiles, aligned);
  else if constexpr (L::kHasHelpers)
    run<T, L, false, true>(p, column_tiles, aligned);
}

template <class L>
Status launch_layout(const char* name, const Rwkv7Forward& p, Stream stream) {
  static_assert(sizeof(typename L::Shared) <= kSharedOnEveryGpu);
  const Rwkv7Inputs& in = p.in;
  if (in.key_dim > L::kKeys) return unsupported("K is too large for this variant");
  const bool aligned =
      (in.key_dim | in.value_dim) % 4 == 0 && aligned_to(16, in.r, in.w, in.k, in.v, in.kk, in.a, in.b, p.o);
  const unsigned tiles = ceil_div(in.value_dim, L::kColumns);
  const Grid grid{in.sequences * in.heads * tiles, L::kThreads * (L::kHasHelpers ? 2 : 1), sizeof(typename L::Shared)};
  return with_type(in.dtype,
                   [&]<class T>(T) { return launch(name, recurrent_kernel<T, L>, grid, stream, p, tiles, aligned); });
}

struct Tuning {
  const char* name;
  Status (*launch)(const char*, const Rwkv7Forward&, Stream);
};

// Named by the padded K and the columns of a block.
constexpr Tuning kTunings[] = {
    {"k64_v64", launch_layout<Layout<64, 4, 4, 64>>},
    {"k64_v32_helped", launch_layout<Layout<64, 8, 2, 128, true>>},
    {"k64_v32", launch_layout<Layout<64, 8, 2, 128>>},
    {"k128_v64", launch_layout<Layout<128, 8, 4, 128>>},
    {"k128_v16", launch_layout<Layout<128, 16, 2, 128, true>>},
    {"k256_v32", launch_layout<Layout<256, 16, 4, 128>>},
};

}  // namespace

Status launch_recurrent(const Rwkv7Forward& args, const char* variant, Stream stream) {
  const Tuning* tuning = find_variant(kTunings, variant);
  return tuning == nullptr ? unknown_variant() : tuning->launch(tuning->name, args, stream);
}

}  // namespace rwkv7

const char* rwkv7_variant(int index) { return variant_name(rwkv7::kTunings, index); }

}  // namespace warpgauge
