// Runs work in a child process, so that a crash, a hang or a dead CUDA context costs one step only.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace warpgauge::harness {

// Any bytes, in at least one field.
using Message = std::vector<std::string>;

// The child's end of the connection.
class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  void send(const Message& message) const;

 private:
  int descriptor_;
};

// A process that Python hosts must let Python do the forking.
void fork_workers_with(int (*fork)());

// In a worker, a file for the traceback of a crash, or of the SIGUSR1 that ends a hang. Elsewhere -1.
int last_words_descriptor();

// Passes on each message of `work`. Returns how the child died, or nothing if `work` returned. An interruption ends it.
// `receive` returns the seconds that the child may take until its next message.
std::optional<std::string> run_in_worker(const std::function<void(const Channel&)>& work,
                                         const std::function<double(const Message&)>& receive);

}  // namespace warpgauge::harness
