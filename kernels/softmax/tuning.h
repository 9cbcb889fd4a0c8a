// Which row kernel serves which width.
#pragma once

#include <cstdint>

namespace warpgauge::softmax {

enum class Holding { registers, shared_memory, two_pass };

struct Tuning {
  const char* name;
  Holding holding;
  int threads;        // Per block, at most.
  int vectors = 0;    // In registers: 16-byte vectors of each input per thread.
  int kilobytes = 0;  // In shared memory: a row is split across a cluster until each block holds no more than this.
};

inline constexpr Tuning kTunings[] = {
    {"reg1", Holding::registers, 256, 1},
    {"reg2", Holding::registers, 256, 2},
    {"reg2_512", Holding::registers, 512, 2},
    {"reg4", Holding::registers, 256, 4},
    {"reg4_512", Holding::registers, 512, 4},
    {"reg8", Holding::registers, 256, 8},
    {"reg8_512", Holding::registers, 512, 8},
    {"smem16_128", Holding::shared_memory, 128, 0, 16},
    {"smem32_128", Holding::shared_memory, 128, 0, 32},
    {"smem32", Holding::shared_memory, 256, 0, 32},
    {"smem64", Holding::shared_memory, 256, 0, 64},
    {"smem64_512", Holding::shared_memory, 512, 0, 64},
    {"smem112_512", Holding::shared_memory, 512, 0, 112},
    {"two_pass", Holding::two_pass, 512},
};

// `row_bytes` counts one input.
inline const char* preferred_tuning(int64_t row_bytes, int inputs, bool few_rows) {
  if (few_rows && row_bytes > 32 << 10) return "smem64_512";
  if (row_bytes <= 512) return "reg1";
  if (row_bytes * inputs <= 32 << 10) return "reg4";
  return "smem64";
}

}  // namespace warpgauge::softmax
