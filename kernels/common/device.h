// What a choice of kernel needs to know about a GPU.
#pragma once

namespace warpgauge {

// The least that a supported GPU gives one block.
inline constexpr int kLeastSharedBytes = 99 << 10;

struct Device {
  int multiprocessors = 1;
  int shared_bytes = 48 << 10;  // The most that one block can have.
  int largest_cluster = 1;      // An upper bound. A launch asks about its own kernel.
  bool hopper = false;          // The code that runs was compiled for sm_90 or later.
  bool tensor_cores = true;     // Only the emulator of the tests has none.
};

struct KnownDevice {
  const char* name;
  Device device;
};

// With the multiprocessors of an A100, RTX 3090, RTX 4090, H100, B200 and RTX 5090.
inline constexpr KnownDevice kKnownDevices[] = {
    {"sm_80", {108, 163 << 10}},
    {"sm_86", {82, 99 << 10}},
    {"sm_89", {128, 99 << 10}},
    {"sm_90", {132, 227 << 10, 16, true}},
    {"sm_100", {148, 227 << 10, 16, true}},
    {"sm_120", {170, 99 << 10, 8, true}},
};

// The current GPU, within the limits of the one that plan_as_device has named.
Device current_device();

// The current GPU as it is.
const Device& actual_device();

}  // namespace warpgauge
