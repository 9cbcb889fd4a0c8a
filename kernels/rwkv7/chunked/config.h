// The shape of the tensor-core kernels: sizes, precision, warp roles and shared memory. See docs/rwkv7.md.
#pragma once

namespace warpgauge::rwkv7::chunked {

inline constexpr int kChunk = 16;  // Tokens, and the side of every fragment.
inline constexpr int kMostSlots = 10;
inline constexpr int kBackwardProducers = 3;
// In a relay, one team of consumers carries the state's gradient back, and this many more take the chunks in turn.
inline constexpr int kRelayTeams = 2;

// Of static shared memory, for the copies in apart.cuh.
inline constexpr int kSharedArguments = 512;

struct Config {
  int size = 0;   // K and V are padded to this.
  int parts = 0;  // fp16 numbers that add up to one operand: 11 bits serve most bf16 inputs, and 22 the rest.

  constexpr Config in_two_parts() const { return {size, 2}; }

  // A wide state outgrows a multiprocessor's registers, so two blocks take half of its columns each.
  constexpr bool is_wide() const { return size > 128; }
  constexpr int slices() const { return is_wide() ? 2 : 1; }
  // A consumer warp holds 16 value columns of the state. Each further warp is the producer of one slot.
  constexpr int consumers() const { return size / slices() / kChunk; }
  // Of a multiprocessor. Sixteen warps have 128 registers a thread, and twelve have 168.
  constexpr int most_warps() const { return size == 64 ? 16 : 12; }

  constexpr int tile_bytes() const { return kChunk * size * 2; }
  constexpr int block_bytes() const { return parts * kChunk * kChunk * 2; }
  constexpr int triangles_bytes() const { return 4 * block_bytes() + kChunk * (kChunk + 4) * 4; }
  constexpr int slot_bytes() const {
    const int w_or_triangles = 2 * tile_bytes() > triangles_bytes() ? 2 * tile_bytes() : triangles_bytes();
    return (4 * parts + 1) * tile_bytes() + w_or_triangles + 4 * size + 128;
  }
  constexpr int carry_slot_bytes() const { return slot_bytes() + tile_bytes(); }
  constexpr int backward_slot_bytes() const { return carry_slot_bytes() + kChunk * (size + 4) * 4; }

  // What the backward kernel's warps hand to each other.
  constexpr int exchange_bytes() const {
    const int numbers = 48 + 4 * consumers() * (consumers() + 1);
    return (2 * consumers() * (consumers() + 1) + 4) * block_bytes() + 2 * tile_bytes() + (numbers + 127) / 128 * 128;
  }

  constexpr int exchanges_bytes(bool relay) const { return (relay ? kRelayTeams : 1) * exchange_bytes(); }
  constexpr int backward_consumers(bool relay) const { return (relay ? 1 + kRelayTeams : 1) * consumers(); }

  // The blocks of the state that are not all padding, and a sector for each warp's shift.
  constexpr int checkpoint_bytes(int keys, int values) const {
    return (keys + kChunk - 1) / kChunk * ((values + kChunk - 1) / kChunk) * block_bytes() + 32 * consumers();
  }

  constexpr bool operator==(const Config&) const = default;
};

// No other leaves a relay enough registers and slots.
inline constexpr Config kRelayConfig{64, 1};

static_assert(2 * Config{128, 2}.slot_bytes() < 98 << 10, "the forward pass has two slots on every GPU");
static_assert(Config{256, 2}.slot_bytes() < 98 << 10, "and one for wide heads");
static_assert(4 * Config{64, 2}.slot_bytes() < 112 << 10, "two blocks of four slots share an H100's multiprocessor");
static_assert(Config{64, 2}.exchange_bytes() + 2 * Config{64, 2}.backward_slot_bytes() + kSharedArguments <= 113 << 10,
              "so do two backward blocks of two slots");

}  // namespace warpgauge::rwkv7::chunked
