#include "harness/run/worker.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <system_error>

namespace warpgauge::harness {
namespace {

// A message is NUL-terminated names and values, then an empty name. An empty message ends the work.
std::optional<Row> take_message(std::string& pending) {
  Row message;
  for (size_t at = 0; at < pending.size();) {
    if (pending[at] == '\0') {
      pending.erase(0, at + 1);
      return message;
    }
    const size_t name_end = pending.find('\0', at);
    const size_t value_end = name_end == std::string::npos ? name_end : pending.find('\0', name_end + 1);
    if (value_end == std::string::npos) break;
    message[pending.substr(at, name_end - at)] = pending.substr(name_end + 1, value_end - name_end - 1);
    at = value_end + 1;
  }
  return std::nullopt;
}

[[noreturn]] void be_worker(const std::function<void(const Channel&)>& work, int descriptor) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_dumps{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_dumps);
  const Channel channel(descriptor);
  work(channel);
  channel.send({});
  std::fflush(nullptr);
  _exit(0);  // The parent's exit handlers are not ours to run.
}

}  // namespace

void Channel::send(const Row& message) const {
  std::string bytes;
  for (const auto& [name, value] : message)
    bytes.append(name).append(1, '\0').append(value, 0, value.find('\0')).append(1, '\0');
  bytes += '\0';
  for (size_t sent = 0; sent < bytes.size();) {
    const ssize_t written = write(descriptor_, bytes.data() + sent, bytes.size() - sent);
    if (written < 0 && errno != EINTR) _exit(1);
    sent += std::max<ssize_t>(written, 0);
  }
}

std::optional<std::string> run_in_worker(const std::function<void(const Channel&)>& work,
                                         const std::function<double(Row)>& receive) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a worker process");
  if (child == 0) {
    close(ends[0]);
    be_worker(work, ends[1]);
  }
  close(ends[1]);

  double timeout_seconds = 60;
  bool completed = false;
  bool timed_out = false;
  std::string pending;
  std::array<char, 4096> bytes{};
  while (!completed) {
    pollfd readable{ends[0], POLLIN, 0};
    const int ready = poll(&readable, 1, static_cast<int>(timeout_seconds * 1000));
    if (ready < 0 && errno == EINTR) continue;
    timed_out = ready == 0;
    const ssize_t count = ready > 0 ? read(ends[0], bytes.data(), bytes.size()) : 0;
    if (count <= 0) break;
    pending.append(bytes.data(), count);
    while (std::optional<Row> message = take_message(pending)) {
      completed = message->empty();
      if (!completed) timeout_seconds = receive(std::move(*message));
    }
  }
  close(ends[0]);
  if (!completed) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  if (completed) return std::nullopt;
  if (timed_out) return fmt::format("timed out after {:g} s (see --timeout)", timeout_seconds);
  if (WIFSIGNALED(status)) return fmt::format("crashed: {}", strsignal(WTERMSIG(status)));
  return fmt::format("crashed: exited with status {}", WEXITSTATUS(status));
}

}  // namespace warpgauge::harness
