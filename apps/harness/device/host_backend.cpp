#include <chrono>
#include <fstream>

#include "harness/base/machine.h"
#include "harness/base/text.h"
#include "harness/device/backend.h"

namespace warpgauge::harness {
namespace {

class HostBackend final : public Backend {
 public:
  std::string name() const override {
    std::ifstream info("/proc/cpuinfo");
    for (std::string line; std::getline(info, line);) {
      if (line.starts_with("model name")) return "CPU " + trimmed(line.substr(line.find(':') + 1));
    }
    return "CPU";
  }

  std::shared_ptr<char> allocate(int64_t bytes) override {
    static constexpr std::align_val_t kAlignment{256};
    require_memory(static_cast<double>(bytes), "a buffer");
    return {static_cast<char*>(operator new(bytes, kAlignment)), [](char* data) { operator delete(data, kAlignment); }};
  }

  void set_bytes(char* data, int64_t bytes, uint8_t value) override { std::memset(data, value, bytes); }

  void generate(const View& view, const Fill& fill, uint64_t seed) override {
    for (int64_t at = 0, count = view.count(); at < count; ++at) {
      store_element(view.at(at), view.type, fill_value(fill, seed, at, view.shape[view.rank - 1]));
    }
  }

  void write(const View& view, const Tensor& tensor) override {
    for (int64_t at = 0; at < tensor.count(); ++at) store_element(view.at(at), view.type, tensor.values[at]);
  }

  Tensor read(const View& view) override {
    Tensor tensor(Shape(view.shape, view.shape + view.rank));
    for (int64_t at = 0; at < tensor.count(); ++at) tensor.values[at] = load_element(view.at(at), view.type);
    return tensor;
  }

  uint64_t checksum(const View& view) override {
    uint64_t sum = 0;
    for (int64_t at = 0, count = view.count(); at < count; ++at) sum += view.checksum_term(at);
    return sum;
  }

  Replay record(const std::function<void()>& work, bool /*capturable*/) override {
    return {"clock", [work] {
              const auto start = std::chrono::steady_clock::now();
              work();
              return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
            }};
  }
};

}  // namespace

Backend& host_backend() {
  static HostBackend backend;
  return backend;
}

}  // namespace warpgauge::harness
