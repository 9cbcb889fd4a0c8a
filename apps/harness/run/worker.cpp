#include "harness/run/worker.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <sstream>
#include <system_error>

#include "harness/base/interruption.h"

namespace warpgauge::harness {
namespace {

constexpr int kPollMilliseconds = 100;
constexpr double kLastWordsSeconds = 0.5;

int last_words = -1;
int (*fork_worker)() = fork;

void append_count(std::string& bytes, size_t count) {
  bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
}

// A message is its number of fields, then each field after its length. An empty message ends the work.
std::optional<Message> take_message(std::string& pending) {
  size_t at = 0;
  const auto read_count = [&](size_t& count) {
    if (pending.size() - at < sizeof count) return false;
    at += pending.copy(reinterpret_cast<char*>(&count), sizeof count, at);
    return true;
  };
  size_t fields = 0;
  if (!read_count(fields)) return std::nullopt;
  Message message;
  for (size_t length = 0; message.size() < fields; at += length) {
    if (!read_count(length) || pending.size() - at < length) return std::nullopt;
    message.push_back(pending.substr(at, length));
  }
  pending.erase(0, at);
  return message;
}

// False if the time runs out, or the run is interrupted and nothing is left to read.
bool await_bytes(int descriptor, pid_t child, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  do {
    const bool interrupted = interruption() != 0;
    if (interrupted) kill(child, SIGKILL);
    pollfd readable{descriptor, POLLIN, 0};
    if (poll(&readable, 1, interrupted ? 0 : kPollMilliseconds) > 0) return true;
    if (interrupted) return false;
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Without the frames of the plug-in host, and the list of modules that ends Python's report.
std::string take_last_words(int notepad) {
  std::string text(8192, '\0');
  text.resize(std::max<ssize_t>(pread(notepad, text.data(), text.size(), 0), 0));
  close(notepad);
  std::istringstream lines(text);
  std::string words;
  for (std::string line; std::getline(lines, line) && !line.starts_with("Extension modules");) {
    if (!line.empty() && line.find("/warpgauge/plugin/") == std::string::npos) words += "\n" + line;
  }
  return words;
}

[[noreturn]] void be_worker(const std::function<void(const Channel&)>& work, int descriptor) noexcept {
  ignore_interruptions();
  dup2(STDERR_FILENO, STDOUT_FILENO);  // What a kernel prints must not end up in a report.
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

void fork_workers_with(int (*fork)()) { fork_worker = fork; }

int last_words_descriptor() { return last_words; }

void Channel::send(const Message& message) const {
  std::string bytes;
  append_count(bytes, message.size());
  for (const std::string& field : message) {
    append_count(bytes, field.size());
    bytes += field;
  }
  for (size_t sent = 0; sent < bytes.size();) {
    const ssize_t written = write(descriptor_, bytes.data() + sent, bytes.size() - sent);
    if (written < 0 && errno != EINTR) _exit(1);
    sent += std::max<ssize_t>(written, 0);
  }
}

std::optional<std::string> run_in_worker(const std::function<void(const Channel&)>& work,
                                         const std::function<double(const Message&)>& receive) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const int notepad = memfd_create("last words", MFD_CLOEXEC);
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork_worker() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a worker process");
  if (child == 0) {
    close(ends[0]);
    last_words = notepad;
    be_worker(work, ends[1]);
  }
  close(ends[1]);

  double timeout_seconds = 60;
  bool completed = false;
  bool timed_out = false;
  std::string pending;
  std::array<char, 4096> bytes{};
  while (!completed) {
    timed_out = !await_bytes(ends[0], child, timeout_seconds);
    const ssize_t count = timed_out ? 0 : read(ends[0], bytes.data(), bytes.size());
    if (count <= 0) break;
    pending.append(bytes.data(), count);
    while (std::optional<Message> message = take_message(pending)) {
      completed = message->empty();
      if (!completed) timeout_seconds = receive(*message);
    }
  }
  if (timed_out && kill(child, SIGUSR1) == 0) await_bytes(ends[0], child, kLastWordsSeconds);
  close(ends[0]);
  if (!completed) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  const std::string words = take_last_words(notepad);
  if (completed) return std::nullopt;
  if (timed_out) return fmt::format("timed out after {:g} s (see --timeout){}", timeout_seconds, words);
  if (WIFSIGNALED(status)) return fmt::format("crashed: {}{}", strsignal(WTERMSIG(status)), words);
  return fmt::format("crashed: exited with status {}", WEXITSTATUS(status));
}

}  // namespace warpgauge::harness
