// A producer warp turns a chunk's inputs into operands. None of this depends on the state, so several run ahead.
#pragma once

#include "rwkv7/chunked/fetch.cuh"
#include "rwkv7/chunked/ptx.cuh"
#include "rwkv7/chunked/range_test.cuh"
#include "rwkv7/chunked/steep.cuh"

namespace warpgauge::rwkv7::chunked {

__device__ inline uint32_t word_at(const uint4& words, int index) {
  return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

// Works on the inputs that have landed in one slot.
template <class S, class Target>
class Converter {
 public:
  __device__ Converter(const Rwkv7Inputs& in, const Sources& sources, const Lanes& lanes, Target& slot)
      : in_(in), sources_(sources), lanes_(lanes), slot_(slot) {}

  bool has_outlier = false;

  // Returns `kWay`, or the way that the chunk needs. The slot is then spoilt.
  template <Way kWay>
  __device__ Way convert(const Chunk& chunk, bool starts_sequence) {
    // A lone token's dw can be exactly zero, which the mild way's difference of sums would miss.
    if (Target::kForBackward && kWay == Way::mild && starts_sequence && chunk.count == 1) return Way::steep;
    RangeTest test;
    const auto largest_of_values = [&](const auto& tile) {
      return sources_.has_values ? test.largest_of<T>(tile, lanes_) : test.none();
    };
    const float first = test.largest_of<T>(slot_.a, lanes_), second = test.largest_of<T>(slot_.b, lanes_);
    Exponents e{.a = test.exponent(first),
                .b = test.exponent(is_gated(in_) ? first * second : second),
                .k = test.exponent(test.largest_of<T>(slot_.k, lanes_)),
                .r = test.exponent(test.largest_of<T>(slot_.r, lanes_) * fabsf(in_.scale)),
                .v = test.exponent(largest_of_values(slot_.v)),
                .d_o = kZeroExponent};
    bool safe = e.a + e.b <= 0;
    if constexpr (Target::kForBackward) {
      e.d_o = test.exponent(largest_of_values(slot_.d_o));
      safe &= !sources_.has_values || values_overlap(e);
    }
    if (S::kParts == 1 || sources_.has_outliers) has_outlier = test.has_outlier(chunk.count, Target::kForBackward);
    if (S::kParts == 2 && lane_id() == 0) slot_.is_wary = sources_.has_outliers;
    if (!test.passes() || !safe || (S::kParts == 2 && has_outlier)) return Way::stepwise;
    if (lane_id() == 0) slot_.exponents = e;
    if (kWay == Way::mild) return convert_mild(e);
    // All of the initial state's gradient may come from the first token, through its decay.
    const bool needs_first_token = Target::kForBackward && starts_sequence && sources_.has_initial_gradient;
    return needs_first_token && !test.is_first_loud() ? Way::stepwise : convert_steep(e, needs_first_token);
  }

 private:
  using T = typename S::T;
  using Op = Operand<S::kParts>;
  static constexpr int kBatch = 4;  // Tokens that the warp reads before it overwrites any of them.
  static constexpr int kSpan = 2 * kWarp;

  __device__ bool values_overlap(const Exponents& e) const {
    Square dots;
#pragma unroll
    for (int col = 0; col < S::kSize; col += kChunk)
      multiply_words<T>(dots, slot_.d_o.template load<Side::left>(lanes_, col).words[0],
                        slot_.v.template load<Side::right>(lanes_, col).words[0]);
    return __any_sync(kAllLanes, dots.largest() >= kLeastOverlap * power_of_two(e.v + e.d_o));
  }

  // Of this lane's two channels.
  __device__ void load_w(float2 (&w)[kBatch], int first_token, int first_col) const {
    if (in_.fp32_w) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) w[i] = slot_.w.floats_at(first_token + i, first_col + 2 * lane_id());
    } else {
      const uint4 words = slot_.w.load_pairs(first_token, first_col);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) w[i] = unpack_pair<T>(word_at(words, i));
    }
  }

  __device__ Way convert_mild(const Exponents& e) {
    bool steep = false;
#pragma unroll 1
    for (int col = 0; col < S::kSize; col += kSpan) steep |= fold_decay(Norms(in_, e), col) < -kMostDecayBits;
    __syncwarp();
    if (__any_sync(kAllLanes, steep)) return Way::steep;
    return store_triangles(mild_products(), e) ? Way::mild : Way::stepwise;
  }

  __device__ Way convert_steep(const Exponents& e, bool needs_first_token) {
    const SteepChunk folded = fold_steep<S>(in_, slot_, lanes_, Norms(in_, e), sources_.has_values);
    const bool is_lost = needs_first_token && !folded.first_token_lasts;
    const bool is_tame = store_triangles(folded.products, e);
#pragma unroll
    for (int at = 0; at < S::kSize; at += kWarp) {
      slot_.triangles.early_decay.data[at + lane_id()] = slot_.late_decay.data[at + lane_id()];
      slot_.late_decay.data[at + lane_id()] = 1;
    }
    return is_tame && !folded.grows && !is_lost ? Way::steep : Way::stepwise;
  }

  // Converts 64 channels in place, with the running sum in each lane. Returns the least of this lane's sums, in bits.
  __device__ float fold_decay(const Norms& norms, int first_col) {
    const bool gated = is_gated(in_);
    const int col = first_col + 2 * lane_id();
    float2 bits{}, decay{1, 1};
#pragma unroll Target::kForBackward ? 1 : 2
    for (int first = 0; first < kChunk; first += kBatch) {
      float2 w[kBatch];
      load_w(w, first, first_col);
      const uint4 a = slot_.a.load_pairs(first, first_col), b = slot_.b.load_pairs(first, first_col),
                  r = slot_.r.load_pairs(first, first_col), k = slot_.k.load_pairs(first, first_col);
      Square folded_a, folded_r, folded_b, folded_k;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float2 first_source = unpack_pair<T>(word_at(a, i));
        folded_a.pairs[i] = first_source * (decay * norms.a);
        bits = bits + w[i] * kLog2E;
        decay = {fast_exp2(bits.x), fast_exp2(bits.y)};
        const float2 growth{fast_exp2(-bits.x), fast_exp2(-bits.y)};
        float2 whole_b = unpack_scaled<T>(word_at(b, i), norms.b);
        if (gated) whole_b = whole_b * first_source;
        folded_r.pairs[i] = unpack_pair<T>(word_at(r, i)) * (decay * norms.r);
        folded_b.pairs[i] = whole_b * growth;
        folded_k.pairs[i] = unpack_scaled<T>(word_at(k, i), norms.k) * growth;
        if constexpr (Target::kKeepsDecay) slot_.decay.store_pair(first + i, col, decay);
      }
      __syncwarp();
      slot_.a.store_pairs(first, first_col, Op::from(folded_a));
      slot_.r.store_pairs(first, first_col, Op::from(folded_r));
      slot_.b.store_pairs(first, first_col, Op::from(folded_b));
      slot_.k.store_pairs(first, first_col, Op::from(folded_k));
    }
    slot_.late_decay.pair(col) = decay;
    return fminf(bits.x, bits.y);
  }

  __device__ Products mild_products() const {
    Square ab, ak, rb, rk;
#pragma unroll 4
    for (int col = 0; col < S::kSize; col += kChunk) {
      const Op a = slot_.a.template load<Side::left>(lanes_, col), r = slot_.r.template load<Side::left>(lanes_, col),
               b = slot_.b.template load<Side::right>(lanes_, col), k = slot_.k.template load<Side::right>(lanes_, col);
      add_product(ab, a, b);
      add_product(ak, a, k);
      add_product(rb, r, b);
      add_product(rk, r, k);
    }
    return {ab, ak, rb, rk};
  }

  // Returns whether all is in range.
  __device__ bool store_triangles(const Products& products, const Exponents& e) {
    constexpr int kProductShift = kShrinkingShift + kGrowingShift;
    const auto& [ab, ak, rb, rk] = products;
    // These quarters along the diagonal see every row of every operand.
    const float2 probe = ab.pairs[0] + ab.pairs[3] + rk.pairs[0] + rk.pairs[3];
    const bool overlap = __any_sync(kAllLanes, rk.lower(0).largest() >= kLeastOverlap * power_of_two(kProductShift)) ||
                         min(e.r, e.k) == kZeroExponent;
    const float shrink = power_of_two(kTriangleShift - kProductShift);
    auto& triangles = slot_.triangles;
    triangles.ak.store(lanes_, Op::from(ak.lower(1) * shrink));
    triangles.rb.store(lanes_, Op::from(rb.lower(0) * shrink));
    triangles.rk.store(lanes_, Op::from(rk.lower(0) * shrink));
#pragma unroll
    for (const int i : {0, 1, 3})
      *reinterpret_cast<float2*>(&triangles.ab[Square::row(i)][Square::col(i)]) =
          ab.pairs[i] * power_of_two(e.a + e.b - kProductShift);
    __syncwarp();
    const bool is_tame = invert();
    __syncwarp();
    return __all_sync(kAllLanes, is_tame && overlap && isfinite(probe.x + probe.y));
  }

  // By substitution in fp32. Lanes r and r + 16 both find row r, and each stores half of it.
  __device__ bool invert() {
    const int own = lane_id() % kChunk, half = lane_id() / kChunk;
    float row[kChunk];
#pragma unroll
    for (int col = 0; col < kChunk; ++col) row[col] = col == own ? 1 : 0;
#pragma unroll
    for (int pivot = kChunk - 1; pivot > 0; --pivot) {
#pragma unroll
      for (int first = 0; first < pivot; first += 4) {
        const auto entries = Vector<float>::load(&slot_.triangles.ab[pivot][first]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (first + i < pivot) row[first + i] += row[pivot] * entries[i];
        }
      }
    }
    const Square mine = Square::from([&](int i) {
      return half == 0 ? float2{row[2 * i], row[2 * i + 1]} : float2{row[2 * i + 8], row[2 * i + 9]};
    });
    const Op words = Op::from(mine);
#pragma unroll
    for (int part = 0; part < S::kParts; ++part) {
      *reinterpret_cast<uint4*>(&slot_.triangles.inverse.words[part][own / 8 + 2 * half][own % 8 * 4]) = {
          words.words[part][0], words.words[part][1], words.words[part][2], words.words[part][3]};
    }
    return mine.largest() <= kLargestInverse;
  }

  const Rwkv7Inputs& in_;
  const Sources& sources_;
  const Lanes& lanes_;
  Target& slot_;
};

// Where a producer warp is among its chunks.
template <class S, bool kReleasedInOrder, class Target>
struct Producer {
  Ring<Target> ring;
  Cursor cursor;
  int length;  // Of the sequence.
  int left;    // Chunks of the segment, from the present one on.
  int producers, direction;
  bool saw_outlier = false;

  // Returns false, with the chunk still to do, if it is too steep for `kWay`.
  template <Way kWay>
  __device__ __forceinline__ bool take_chunk(const Rwkv7Inputs& in, const Sources& sources, const Lanes& lanes) {
    Target& slot = ring.slot();
    if constexpr (!kReleasedInOrder) ring.await_last_round();
    ring.await_free();
    start_copies<S>(in, sources, cursor.chunk(), slot);
    await_copies();
    Converter<S, Target> converter(in, sources, lanes, slot);
    const Way way = converter.template convert<kWay>(cursor.chunk(), cursor.tokens_left() == length);
    if (kWay == Way::mild && way == Way::steep) return false;
    if (lane_id() == 0) slot.way = way;
    ring.publish();
    saw_outlier |= converter.has_outlier;
    left -= producers, cursor.advance(direction * producers), ring.advance(producers);
    return true;
  }
};

// The steep way serves any decay, so a producer that has needed it keeps to it.
template <class S, bool kReleasedInOrder, class Target>
WARPGAUGE_APART bool produce_steeply(const Rwkv7Inputs& in, Sources sources,
                                     Producer<S, kReleasedInOrder, Target> own) {
  __builtin_assume(__isShared(&in));
  const Lanes lanes;
  own = uniform(own), sources = uniform(sources);
  while (own.left > 0) own.template take_chunk<Way::steep>(in, sources, lanes);
  return own.saw_outlier;
}

// A producer warp's whole life. `direction` is -1 to take the chunks last to first. Returns whether it saw an
// outlier, for which one part is too few. If it `hears_vote`, it meets the block after its first chunk, and may stop.
template <class S, bool kReleasedInOrder = true, class Target>
__device__ __forceinline__ bool produce(const Rwkv7Inputs& in, const Rwkv7Inputs& shared_in, const Sources& sources,
                                        const Segment& segment, int direction, Ring<Target> ring, int producer,
                                        int producers, bool hears_vote = false) {
  const Lanes lanes;
  ring.advance(producer);
  Producer<S, kReleasedInOrder, Target> own{
      ring.own(),          segment.cursor(direction > 0 ? producer : segment.chunks - 1 - producer),
      segment.head.length, uniform(segment.chunks - producer),
      producers,           direction};
  while (own.left > 0 && own.template take_chunk<Way::mild>(in, sources, lanes)) {
    if (hears_vote && any_of_block(false)) return false;
    hears_vote = false;
  }
  if (hears_vote && any_of_block(false)) return false;
  own.ring = own.ring.own(), own.left = uniform(own.left), own.saw_outlier = __any_sync(kAllLanes, own.saw_outlier);
  return own.left > 0 ? produce_steeply(shared_in, sources, own) : own.saw_outlier;
}

// Before their memory serves anything else. The whole block calls this, between two barriers.
template <class Target>
__device__ void retire_slots(Target* slots, int count) {
  if (threadIdx.x < count) retire(slots[threadIdx.x].full), retire(slots[threadIdx.x].free);
}

// For blocks that have no values. The whole block calls this, before it opens the ring.
template <class Target>
__device__ void clear_slots(Target* slots, int count) {
  for (int at = threadIdx.x; at < count * static_cast<int>(sizeof(Target) / sizeof(uint4)); at += blockDim.x)
    reinterpret_cast<uint4*>(slots)[at] = {};
  __syncthreads();
}

}  // namespace warpgauge::rwkv7::chunked
