// What a choice of kernel needs to know about a GPU.
#pragma once

namespace warpgauge {

struct Device {
  int multiprocessors = 1;
  int shared_bytes = 48 << 10;  // The most that one block can have.
  int largest_cluster = 1;
  bool hopper = false;  // The code that runs was compiled for sm_90 or later.
};

const Device& current_device();

}  // namespace warpgauge
