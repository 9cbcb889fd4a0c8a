// h5py's lzf compression. HDF5 does not ship this filter, and decoding is all that is needed.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace warpgauge::harness {

// Empty if the data is damaged.
inline std::vector<uint8_t> lzf_decompress(std::span<const uint8_t> packed) {
  std::vector<uint8_t> plain;
  for (size_t at = 0; at < packed.size();) {
    const size_t control = packed[at++];
    size_t length = control >> 5;
    if (length == 0) {
      if (at + control + 1 > packed.size()) return {};
      for (const uint8_t literal : packed.subspan(at, control + 1)) plain.push_back(literal);
      at += control + 1;
      continue;
    }
    if (at + (length == 7 ? 2 : 1) > packed.size()) return {};
    if (length == 7) length += packed[at++];
    const size_t distance = ((control & 31) << 8) + packed[at++] + 1;
    if (distance > plain.size()) return {};
    for (size_t copied = 0; copied < length + 2; ++copied) plain.push_back(plain[plain.size() - distance]);
  }
  return plain;
}

}  // namespace warpgauge::harness
