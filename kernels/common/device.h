// What a choice of kernel needs to know about a GPU.
#pragma once

namespace warpgauge {

// The least that a supported GPU gives one block.
inline constexpr int kLeastSharedBytes = 99 << 10;

struct Device {
  int multiprocessors = 1;
  int shared_bytes = 48 << 10;        // The most that one block can have.
  int largest_cluster = 1;            // An upper bound. A launch asks about its own kernel.
  bool hopper = false;                // The code that runs was compiled for sm_90 or later.
  bool starts_early = false;          // A launch may overlap the one before it, in a CUDA graph too.
  int memory_bytes_per_cycle = 1000;  // Of the whole GPU, by the multiprocessors' clock.
  bool batch_invariant = false;       // No choice that changes a row's bits may depend on the other rows.
};

struct KnownDevice {
  const char* name;
  Device device;
};

// An A100, RTX 3090, RTX 4090, H100, B200 and RTX 5090.
inline constexpr KnownDevice kKnownDevices[] = {
    {"sm_80", {108, 163 << 10, 1, false, false, 1446}}, {"sm_86", {82, 99 << 10, 1, false, false, 552}},
    {"sm_89", {128, 99 << 10, 1, false, false, 400}},   {"sm_90", {132, 227 << 10, 16, true, true, 1692}},
    {"sm_100", {148, 227 << 10, 16, true, true, 3918}}, {"sm_120", {170, 99 << 10, 8, true, true, 744}},
};

// Graphs gained the edges of programmatic launches in CUDA 12.3, and both the driver and the runtime must know them.
constexpr bool can_start_early(int driver_version, int runtime_version) {
  return driver_version >= 12030 && runtime_version >= 12030;
}

// The current GPU, within the limits of the one that plan_as_device has named.
Device current_device();

// The current GPU as it is.
const Device& actual_device();

}  // namespace warpgauge
