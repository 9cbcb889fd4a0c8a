// Whether fp16 can hold a chunk. One that fails any part of the test is taken token by token in fp32.
#pragma once

#include "rwkv7/chunked/tiles.cuh"

namespace warpgauge::rwkv7::chunked {

inline constexpr int kLargestExponent = 100;
inline constexpr float kLoudShare = 0x1p-6F;  // Some token must have this share of the largest element in every input.
inline constexpr float kLeastOverlap =
    0x1p-8F;                                 // Of r with k and of do with v, or their large channels miss each other.
inline constexpr float kLargestInverse = 8;  // Beyond this, or with |a| |b| of 4 or more, the state may explode.
inline constexpr float kLeastLasting = 0x1p-8F;  // Of a channel through a steep chunk.
inline constexpr float kStrongestFirstDecay = -14;
// An outlier is so many times as loud as most tokens. The state is then of rank one, and its products cancel by chance.
// Gradients differ more from token to token than activations do.
inline constexpr int kOutlierBits = 9, kGradientOutlierBits = 13;

class RangeTest {
 public:
  // The largest magnitude in a tile that holds an input as it landed.
  template <class T, int kSize, int kParts>
  __device__ float largest_of(const Tile<kSize, kParts>& tile, const Lanes& lanes) {
    // Magnitudes of bf16 rank as their bits do in fp16, which has the cheaper instruction. From 2^121 they become NaN.
    const auto larger = [](uint32_t one, uint32_t other) {
      return bit_cast<uint32_t>(__hmax2_nan(bit_cast<__half2>(one), __habs2(bit_cast<__half2>(other))));
    };
    uint32_t rows[2] = {};
#pragma unroll
    for (int col = 0; col < kSize; col += kChunk) {
      const Operand<1> block = tile.template load<Side::left, Turn::none, 1>(lanes, col);
#pragma unroll
      for (int i = 0; i < 4; ++i) rows[i % 2] = larger(rows[i % 2], block.words[0][i]);
    }
    const uint32_t both = larger(__byte_perm(rows[0], rows[1], 0x5410), __byte_perm(rows[0], rows[1], 0x7632));
    const float2 tokens = unpack_pair<T>(lanes_reduce(both, 4, larger));
    const float largest =
        __uint_as_float(__reduce_max_sync(kAllLanes, max(__float_as_uint(tokens.x), __float_as_uint(tokens.y))));
    loud_[0] &= tokens.x >= kLoudShare * largest;
    loud_[1] &= tokens.y >= kLoudShare * largest;
    latest_[seen_++ % kKept] = {tokens, largest};
    return largest;
  }

  __device__ int exponent(float largest) {
    const int exponent = exponent_of(largest);
    in_range_ &= largest == 0 || abs(exponent) <= kLargestExponent;
    return exponent;
  }

  __device__ bool passes() const { return __any_sync(kAllLanes, loud_[0] || loud_[1]) && in_range_; }

  __device__ bool is_first_loud() const { return __any_sync(kAllLanes, lane_row() == 0 && loud_[0]); }

  // In any of the last four inputs, of which the very last may be a gradient.
  __device__ bool has_outlier(int tokens, bool ends_with_gradient) const {
    if (__all_sync(kAllLanes, loud_[0] && loud_[1])) return false;
    bool found = false;
#pragma unroll
    for (int age = 0; age < kKept; ++age) {
      const auto& [own, largest] = latest_[(seen_ - 1 - age) % kKept];
      const float quiet =
          largest * power_of_two(age == 0 && ends_with_gradient ? -kGradientOutlierBits : -kOutlierBits);
      // Four lanes count each token.
      found |= __reduce_add_sync(kAllLanes, (own.x > 0 && own.x < quiet) + (own.y > 0 && own.y < quiet)) >= 2 * tokens;
    }
    return found;
  }

  // In place of an input that the block does not have.
  __device__ float none() {
    latest_[seen_++ % kKept] = {};
    return 0;
  }

 private:
  static constexpr int kKept = 4;
  struct {
    float2 tokens;
    float largest;
  } latest_[kKept];
  int seen_ = 0;
  bool loud_[2] = {true, true};  // This lane's two tokens.
  bool in_range_ = true;
};

}  // namespace warpgauge::rwkv7::chunked
