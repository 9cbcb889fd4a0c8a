#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace warpgauge::harness {

// A pipe, a device, or a file that this process was handed open, such as the target of `> log`. These are appended to.
bool is_stream(const std::filesystem::path& path);
bool is_standard_output(const std::filesystem::path& path);
// Whether two names, which need not exist yet, lead to one file.
bool same_file(const std::filesystem::path& one, const std::filesystem::path& other);
// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);
// Up to `count` bytes of a regular file.
std::string first_bytes(const std::filesystem::path& path, size_t count);

// Refuses early, so that a long run does not end with nowhere to write.
void require_writable(const std::filesystem::path& path);
// Writes under a temporary name and renames, so the path holds either its old or its new contents.
void write_atomically(const std::filesystem::path& path, std::string_view contents);

// Keeps other processes from updating `path`. The lock is a file beside it, since renaming replaces the file itself.
class UpdateLock {
 public:
  explicit UpdateLock(const std::filesystem::path& path);
  UpdateLock(const UpdateLock&) = delete;
  UpdateLock& operator=(const UpdateLock&) = delete;
  ~UpdateLock();

 private:
  std::filesystem::path lock_;
  int descriptor_ = -1;
};

}  // namespace warpgauge::harness
