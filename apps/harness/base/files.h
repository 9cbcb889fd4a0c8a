#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace warpgauge::harness {

// Refuses early, so that a long run does not end with nowhere to write.
void require_writable(const std::filesystem::path& path);
// Refuses an output that would replace one of the inputs.
void require_distinct(const std::filesystem::path& output, const std::vector<std::string>& inputs);
// Writes under a temporary name and renames, so the path holds either its old or its new contents.
void write_atomically(const std::filesystem::path& path, std::string_view contents);
// Refuses if `bytes` exceeds this machine's or this container's memory.
void require_memory(double bytes, const std::string& what);
// The same for a case of this many elements, which the reference and the comparison hold several times as doubles.
void require_checking_memory(int64_t elements, const std::string& what);

}  // namespace warpgauge::harness
