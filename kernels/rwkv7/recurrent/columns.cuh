// The parts of a block that takes some columns of a state through its tokens, in fp32. Columns do not mix.
//
// Each thread keeps a patch of the state in registers. The lanes that share a column are in one warp, so a^T S is a few
// shuffles, and that is all that one token waits for. The next tile of tokens is in flight meanwhile, and the sums for
// o are finished later from shared memory.
#pragma once

#include "rwkv7/kernels.cuh"
#include "rwkv7/states.cuh"

namespace warpgauge::rwkv7::recurrent {

template <int kKeysIn, int kKeyLanesIn, int kColumnsEachIn, int kThreadsIn, bool kHasHelpersIn = false>
struct Layout {
  // As many threads again do the loads and stores, which shortens the path of a lone block.
  static constexpr bool kHasHelpers = kHasHelpersIn;
  static constexpr int kKeys = kKeysIn;  // K, padded.
  static constexpr int kKeyLanes = kKeyLanesIn;
  static constexpr int kColumnsEach = kColumnsEachIn;
  static constexpr int kThreads = kThreadsIn;
  static constexpr int kBlock = kThreads * (kHasHelpers ? 2 : 1);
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

  template <class Element>
  __device__ void store(const Rwkv7Inputs& in, int first_col, Element* to) {
    for_each(in, first_col, [&](float element, int at) { to[at] = element; });
  }

  // Among matrices whose first is aligned to 16 bytes.
  __device__ void checkpoint(const Rwkv7Inputs& in, int first_col, float* to) {
    if (in.value_dim % L::kColumnsEach != 0) return store(in, first_col, to);
    const int col = first_col + column();
#pragma unroll
    for (int i = 0; i < 4 * L::kQuadsEach; ++i) {
      const int channel = 4 * quad(i / 4) + i % 4;
      Columns columns;
#pragma unroll
      for (int j = 0; j < L::kColumnsEach; ++j) columns.of[j] = state[i / 4][i % 4][j];
      if (channel < in.key_dim && col < in.value_dim)
        *reinterpret_cast<Columns*>(to + channel * in.value_dim + col) = columns;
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

  // Returns a^T S.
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
    return sa;
  }

  // A step of the state's gradient G, with do in v's place. Returns b^T G, and this thread's part of dv.
  __device__ Columns retreat(const typename L::Token& token, float scale, Columns& dv) {
    Columns d_o = *reinterpret_cast<const Columns*>(&token.v[column()]);
#pragma unroll
    for (float& element : d_o.of) element *= scale;
    add_outer_product(token.r, d_o);
    Columns dsa = project(token.b);
    dv = project(token.k);
#pragma unroll
    for (float& sum : dsa.of) sum = strided_sum(sum, kColumnLanes);
    update(token.decay_less_one, [](float& element, float less, int) { element = fmaf(less, element, element); });
    add_outer_product(token.a, dsa);
    return dsa;
  }

 private:
  template <class Change>
  __device__ void update(const Vector<float>* weights, Change change) {
#pragma unroll
    for (int q = 0; q < L::kQuadsEach; ++q) {
      const auto weight = Vector<float>::load(&weights[quad(q)]);
#pragma unroll
      for (int at = 0; at < 4 * L::kColumnsEach; ++at)
        change(state[q][at / L::kColumnsEach][at % L::kColumnsEach], weight[at / L::kColumnsEach],
               at % L::kColumnsEach);
    }
  }

  __device__ void add_outer_product(const Vector<float>* weights, const Columns& columns) {
    update(weights, [&](float& element, float weight, int j) { element = fmaf(weight, columns.of[j], element); });
  }
};

// A lone block has no other warps to run while a token's operands load, so there a whole tile is unrolled.
template <class L, class Take>
__device__ void for_each_token(int count, bool backwards, Take take) {
  if (L::kHasHelpers && count == L::kTokens) {
#pragma unroll
    for (int turn = 0; turn < L::kTokens; ++turn) take(backwards ? L::kTokens - 1 - turn : turn);
  } else {
#pragma unroll(L::kHasHelpers ? 1 : L::kUnroll)
    for (int turn = 0; turn < count; ++turn) take(backwards ? count - 1 - turn : turn);
  }
}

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

inline bool moves_quads(const Rwkv7Forward& p) {
  const Rwkv7Inputs& in = p.in;
  return (in.key_dim | in.value_dim) % 4 == 0 && aligned_to(16, in.r, in.w, in.k, in.v, in.kk, in.a, in.b, p.o);
}

// Calls `body` with values of the element type and the layout.
template <class Body>
Status with_layout(const Rwkv7Inputs& in, RecurrentLayout chosen, Body body) {
  const auto with = [&]<class L>(L layout) {
    static_assert(sizeof(typename L::Shared) <= kSharedOnEveryGpu);
    if (in.key_dim > L::kKeys) return unsupported("K is too large for this variant");
    return with_type(in.dtype, [&](auto element) { return body(element, layout); });
  };
  switch (chosen) {
    case RecurrentLayout::k64_v64:
      return with(Layout<64, 4, 4, 64>{});
    case RecurrentLayout::k64_v32_helped:
      return with(Layout<64, 8, 2, 128, true>{});
    case RecurrentLayout::k64_v32:
      return with(Layout<64, 8, 2, 128>{});
    case RecurrentLayout::k128_v64:
      return with(Layout<128, 8, 4, 128>{});
    case RecurrentLayout::k128_v16:
      return with(Layout<128, 16, 2, 128, true>{});
    default:
      return with(Layout<256, 16, 4, 128>{});
  }
}

}  // namespace warpgauge::rwkv7::recurrent
