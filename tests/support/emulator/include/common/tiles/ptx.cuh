// Takes the place of the library's header of this name. Copies are done at once, and sums are rounded to nearest.
#pragma once

#include "common/ptx.cuh"
#include "common/vector.cuh"

namespace warpgauge::tiles {

inline void copy_bytes(uint32_t to, const void* from, size_t bytes) {
  if ((to | reinterpret_cast<uintptr_t>(from)) % bytes != 0) std::abort();
  std::memcpy(dynamic_shared<char>() + to, from, bytes);
}
inline void copy_or_zero(uint32_t to, const void* from, bool exists) {
  static constexpr uint4 kZeros{};
  copy_bytes(to, exists ? from : &kZeros, 16);
}
inline void copy_word(uint32_t to, const void* from) { copy_bytes(to, from, 4); }
inline void commit_copies() {}
inline void await_all_but_last_copies() { __syncwarp(); }
inline void await_copies() { __syncwarp(); }

inline void store_if_below(int index, int limit, uint4* to, uint4 words) {
  if (index < limit) *to = words;
}

template <bool kTransposed = false>
uint4 load_matrices(const void* row) {
  using Row = std::array<uint16_t, 8>;
  __syncwarp();
  const auto rows = emulator::share(emulator::Collective::matrix, std::bit_cast<Row>(*static_cast<const uint4*>(row)));
  const unsigned line = threadIdx.x % 32 / 4, first = threadIdx.x % 4 * 2;
  const auto word = [&](unsigned matrix) {
    const auto element = [&](unsigned col) -> uint32_t {
      return kTransposed ? rows[8 * matrix + col][line] : rows[8 * matrix + line][col];
    };
    return element(first) | element(first + 1) << 16;
  };
  return {word(0), word(1), word(2), word(3)};
}

template <bool kTransposed = false, class RowOf>
void store_matrices(const uint32_t (&from)[4], void* row, RowOf row_of) {
  const unsigned lane = threadIdx.x % 32, line = lane / 4, first = lane % 4 * 2;
  if (row != row_of(lane)) std::abort();
  __syncwarp();
  for (int i = 0; i < 4; ++i) {
    for (unsigned col = first; col < first + 2; ++col) {
      char* const to = kTransposed ? row_of(8 * i + col) + 2 * line : row_of(8 * i + line) + 2 * col;
      *reinterpret_cast<uint16_t*>(to) = from[i] >> 16 * (col % 2);
    }
  }
}

template <class T>
__attribute__((noinline)) void multiply_quarters(float2 (&sum)[4], const uint32_t (&left)[4],
                                                 const uint32_t (&right)[4]) {
  // By operand and half of the rows, this lane's four of the sixteen columns.
  struct Held {
    float4 of[2][2];
  } mine;
  for (int i = 0; i < 4; ++i) {
    const uint32_t* words = (i < 2 ? left : right) + i % 2;
    const auto unpacked = [](uint32_t word) {
      return sizeof(T) == 4 ? float2{std::bit_cast<float>(word & 0xffffe000U), 0} : unpack_pair<T>(word);
    };
    const float2 early = unpacked(words[0]), late = unpacked(words[2]);
    mine.of[i / 2][i % 2] = {early.x, early.y, late.x, late.y};
  }
  const auto all = emulator::share(emulator::Collective::product, mine);
  const unsigned line = threadIdx.x % 32 / 4, first = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    const auto dot = [&](unsigned col) {
      double total = 0;
      for (unsigned part = 0; part < 4; ++part) {
        const float4 &a = all[4 * line + part].of[0][i % 2], &b = all[4 * col + part].of[1][i / 2];
        total += double{a.x * b.x} + a.y * b.y + a.z * b.z + a.w * b.w;
      }
      return total;
    };
    sum[i] = {static_cast<float>(sum[i].x + dot(first)), static_cast<float>(sum[i].y + dot(first + 1))};
  }
}

class Signal {
 public:
  void expect_threads(int count) {
    phase_ = 0, expected_ = pending_ = count;
    emulator::reserve(expected_);
  }
  void retire() { emulator::release(expected_); }
  void arrive() {
    if (--pending_ == 0) pending_ = expected_, phase_ ^= 1;
  }
  void wait(int parity) { emulator::wait_while_equal(phase_, parity); }
  void meet() {
    const unsigned phase = phase_;
    arrive();
    wait(phase);
  }

 private:
  alignas(8) unsigned phase_;
  uint16_t expected_, pending_;
};

}  // namespace warpgauge::tiles
