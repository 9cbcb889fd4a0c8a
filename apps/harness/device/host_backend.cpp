#include <chrono>
#include <fstream>
#include <utility>

#include "harness/base/machine.h"
#include "harness/base/text.h"
#include "harness/device/backend.h"

namespace warpgauge::harness {
namespace {

// Small tensors stay on the calling thread, and so in its core's cache.
template <class Visit>
void in_blocks(int64_t count, int64_t elements_each, Visit visit) {
  const int64_t block = (1 << 20) / elements_each + 1;
  parallel_for((count + block - 1) / block, usable_cores(), [&](int64_t index) {
    for (int64_t at = index * block; at < std::min(count, (index + 1) * block); ++at) visit(at);
  });
}

class HostBackend final : public Backend {
 public:
  std::string name() const override {
    std::ifstream info("/proc/cpuinfo");
    for (std::string line; std::getline(info, line);) {
      if (line.starts_with("model name")) return "CPU " + trimmed(line.substr(line.find(':') + 1));
    }
    return "CPU";
  }

  double free_bytes() const override { return usable_memory(); }

  std::shared_ptr<char> allocate(int64_t bytes) override {
    static constexpr std::align_val_t kAlignment{256};
    require_memory(static_cast<double>(bytes), "a buffer");
    return {static_cast<char*>(operator new(bytes, kAlignment)), [](char* data) { operator delete(data, kAlignment); }};
  }

  void set_bytes(char* data, int64_t bytes, uint8_t value) override { std::memset(data, value, bytes); }

  void generate(const View& view, const Fill& fill, uint64_t seed) override {
    if (view.count() == 0) return;
    const uint64_t key = key_of(fill, seed);
    const int64_t length = view.shape[view.rank - 1];
    in_blocks(view.count() / length, length, [&](int64_t line) {
      const int64_t first = line * length;
      double total = 0;
      for (int64_t at = first; needs_line_total(fill) && at < first + length; ++at)
        total += share_of_total(fill, key, at);
      for (int64_t at = first; at < first + length; ++at)
        store_element(view.at(at), view.type, fill_value(fill, key, at, length, static_cast<float>(total)));
    });
  }

  Packed resident(const Packed& tensor) override { return tensor; }

  void convert(const View& from, const View& to, Variation variation) override {
    const int64_t count = from.count();
    in_blocks(count, 1, [&](int64_t at) { convert_element(from, to, at, count, variation); });
  }

  Tensor read(const View& view) override { return read_view(view); }

  void enqueue_checksum(const View& view) override {
    uint64_t sum = 0;
    for (int64_t at = 0, count = view.count(); at < count; ++at) sum += view.checksum_term(at);
    checksums_.push_back(sum);
  }

  std::vector<uint64_t> take_checksums() override { return std::exchange(checksums_, {}); }

  Replay record(const std::function<void()>& work, bool /*capturable*/) override {
    return {"clock", [work] {
              const auto start = std::chrono::steady_clock::now();
              work();
              return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
            }};
  }

 private:
  std::vector<uint64_t> checksums_;
};

}  // namespace

Backend& host_backend() {
  static HostBackend backend;
  return backend;
}

}  // namespace warpgauge::harness
