// A chunk of 16 tokens made ready for the tensor cores.
//
// With g the running sum of w in the chunk, the decay folds into the operands:
//   A = a exp(g - w),  R = r exp(g),  B = b exp(-g),  K = k exp(-g)
// Each input is first divided by 2^e, the power of two below its largest element. A and R then shrink from 2^15, and B
// and K grow towards it, so that all four use the whole range of fp16.
//
// Where that is too much growth, the chunk is steep, and B and K are taken times exp(g_last) so that they only shrink.
// The state then decays before the chunk adds to it, and not after.
#pragma once

#include "rwkv7/chunked/apart.cuh"

namespace warpgauge::rwkv7::chunked {

// Powers of two by which each kind of operand exceeds its normalised value.
inline constexpr int kShrinkingShift = 14;  // A and R
inline constexpr int kGrowingShift = -1;    // B and K
inline constexpr int kTriangleShift = 5;
inline constexpr int kSolvedShift = -5;  // X and U, beyond the state's own shift
inline constexpr float kTriangleToProduct = 1 << (kShrinkingShift + kGrowingShift - kTriangleShift);
inline constexpr float kProductToSolved = 1.0F / (1 << (kShrinkingShift - kSolvedShift));
// A trained model's decay reaches 2^-14 in a chunk.
inline constexpr float kMostDecayBits = 15;

enum class Way { mild, steep, stepwise };

template <class Input, int kSizeIn, int kPartsIn>
struct Shape {
  using T = Input;
  static constexpr int kSize = kSizeIn;
  static constexpr int kParts = kPartsIn;
  static constexpr int kBlocks = kSize / kChunk;
  static constexpr Config kConfig{kSize, kParts};
  static constexpr bool kIsSecondRound = kIsBf16<T> && kParts == 2;  // Of a backward call.
  static constexpr bool kIsWide = kConfig.is_wide();
  static constexpr int kSlices = kConfig.slices(), kConsumers = kConfig.consumers();
  static constexpr int kMostThreads = kConfig.most_warps() * kWarp;

  // Neighbouring thread blocks that share a state count as one.
  __device__ static unsigned slice() { return blockIdx.x % kSlices; }
  __device__ static unsigned place() { return blockIdx.x / kSlices; }
  __device__ static unsigned places() { return gridDim.x / kSlices; }
  // The warps of this slice that hold some of so many columns.
  __device__ static int consumers_of(int width) {
    const int all = (width + kChunk - 1) / kChunk;
    return kIsWide ? min(all - static_cast<int>(slice()) * kConsumers, kConsumers) : all;
  }

  // Consumers work in teams of one warp for each block.
  __device__ static int warp() { return threadIdx.x / kWarp % kConsumers + slice() * kConsumers; }
  __device__ static int first_value() { return kChunk * warp(); }
};

struct Exponents {
  int a, b, k, r, v, d_o;
};

// The padding lets a warp read a square of (channel, token) without conflicts.
template <int kSize>
struct DecayTile {
  float data[kChunk][kSize + 4];

  __device__ void store_pair(int token, int col, float2 pair) { *reinterpret_cast<float2*>(&data[token][col]) = pair; }
};

// A factor for each key channel. A lane's four channels of a block lie together.
template <int kSize>
struct alignas(16) KeyFactors {
  float data[kSize];

  __device__ float2& pair(int channel) {
    return *reinterpret_cast<float2*>(&data[(channel & ~14) | (channel & 6) << 1 | (channel & 8) >> 2]);
  }
  __device__ void scale(Square& block, int first_key) const {
    const auto factors = Vector<float>::load(&data[first_key + 2 * lane_col()]);
    block = Square::from([&](int i) { return block.pairs[i] * float2{factors[i / 2 * 2], factors[i / 2 * 2 + 1]}; });
  }
};

template <int kSize, int kParts>
struct Triangles {
  Block<kParts> inverse;     // (I - strict(A B^T))^-1, in true units
  Block<kParts> ak, rb, rk;  // strict(A K^T), lower(R B^T) and lower(R K^T)
  union {
    alignas(16) float ab[kChunk][kChunk + 4];  // Until it is inverted.
    KeyFactors<kSize> early_decay;             // exp(g_last) if steep
  };
};

// A steep chunk can wipe a state that is this many bits louder than what it adds, which fp16 then no longer holds.
inline constexpr int kMostDrowningBits = 11;
// The same for any chunk after an outlier, as gradients are then products of loud and quiet columns.
inline constexpr int kMostBitsAfterOutlier = 7;
// fp32 has lost a state below this.
inline constexpr int kLeastExponent = -150;

// The inputs land in the tiles that they turn into. Those of a stepwise chunk hold nothing of use.
template <class S>
struct Slot {
  static constexpr bool kForBackward = false, kKeepsDecay = false;
  Tile<S::kSize, S::kParts> a, r, b, k;
  Tile<S::kSize, 1> v;  // Always in the inputs' type.
  union {
    Tile<2 * S::kSize, 1> w;  // With room for fp32.
    Triangles<S::kSize, S::kParts> triangles;
  };
  KeyFactors<S::kSize> late_decay;  // exp(g_last), or 1 if steep
  alignas(16) Exponents exponents;
  Way way;
  bool wipes;    // Whether a steep chunk leaves little of any channel.
  bool is_wary;  // Whether the head has outliers.
  Signal full, free;

  __device__ bool is_plain() const { return (way == Way::mild) & !(S::kParts == 2 && is_wary); }

  // Whether it is stepwise after all for a state or gradient with that exponent, to which it adds one with `added`.
  __device__ bool is_drowned_by(int exponent, int added) const {
    const bool adds = added > kZeroExponent / 2;
    if (S::kParts == 2 && is_wary && adds) return exponent > added + kMostBitsAfterOutlier;
    return way == Way::steep && exponent > max(added + kMostDrowningBits, kLeastExponent) && (adds || wipes);
  }
};

// Enough to carry the state's gradient.
template <class S>
struct CarrySlot : Slot<S> {
  static constexpr bool kForBackward = true;
  Tile<S::kSize, 1> d_o;
};

template <class S>
struct BackwardSlot : CarrySlot<S> {
  static constexpr bool kKeepsDecay = true;
  DecayTile<S::kSize> decay;  // exp(g), or exp(w) if steep
};

// Values of v or do as they landed, times 2^shift.
template <class T>
__device__ Operand<1> scaled_values(const Operand<1>& raw, int shift) {
  return Operand<1>::from(raw.template values<T>() * power_of_two(shift));
}

}  // namespace warpgauge::rwkv7::chunked
