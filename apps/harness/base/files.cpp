#include "harness/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace fs = std::filesystem;
namespace {

// Holds back Ctrl-C while a temporary file exists.
class DeferredSignals {
 public:
  DeferredSignals() {
    sigset_t deferred;
    sigemptyset(&deferred);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&deferred, number);
    sigprocmask(SIG_BLOCK, &deferred, &before_);
    std::signal(SIGXFSZ, SIG_IGN);
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// Returns errno, or 0.
int write_file(const fs::path& path, int flags, std::string_view contents) {
  const int file = open(path.c_str(), O_WRONLY | flags, 0666);
  if (file < 0) return errno;
  int error = 0;
  while (!contents.empty() && error == 0) {
    const ssize_t written = write(file, contents.data(), contents.size());
    if (written < 0)
      error = errno;
    else
      contents.remove_prefix(written);
  }
  if (error == 0 && (flags & O_CREAT) != 0 && fsync(file) != 0) error = errno;
  if (close(file) != 0 && error == 0) error = errno;
  return error;
}

bool is_stream(const fs::path& path) { return fs::is_character_file(path) || fs::is_fifo(path); }

}  // namespace

void require_writable(const fs::path& path) {
  if (is_stream(path)) return;
  if (fs::is_directory(path)) refuse("cannot write {}: it is a folder", path.string());
  const fs::path folder = fs::weakly_canonical(fs::absolute(path)).parent_path();
  if (!fs::is_directory(folder)) refuse("cannot write {}: there is no folder {}", path.string(), folder.string());
  if (access(folder.c_str(), W_OK) != 0) refuse("cannot write {}: {}", path.string(), std::strerror(errno));
}

void require_distinct(const fs::path& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code ignored;
    if (fs::equivalent(output, input, ignored)) refuse("cannot write {}: it is also an input", output.string());
  }
}

void write_atomically(const fs::path& path, std::string_view contents) {
  require_writable(path);
  int error = 0;
  if (is_stream(path)) {
    std::fflush(nullptr);
    error = write_file(path, 0, contents);
  } else {
    const fs::path target = fs::weakly_canonical(fs::absolute(path));
    const fs::path temporary = target.parent_path() / fmt::format(".warpgauge-{}.tmp", getpid());
    const DeferredSignals deferred;
    unlink(temporary.c_str());
    error = write_file(temporary, O_CREAT | O_EXCL, contents);
    struct stat earlier {};
    if (stat(target.c_str(), &earlier) == 0) chmod(temporary.c_str(), earlier.st_mode);
    if (error == 0 && rename(temporary.c_str(), target.c_str()) != 0) error = errno;
    if (error != 0) unlink(temporary.c_str());
  }
  if (error != 0) refuse("cannot write {}: {}", path.string(), std::strerror(error));
}

void require_memory(double bytes, const std::string& what) {
  double available = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  double container_limit = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> container_limit) available = std::min(available, container_limit);
  if (bytes > available) {
    refuse("{} is too large: it needs {:.1f} GB of memory and this machine has {:.1f} GB", what, bytes / 1e9,
           available / 1e9);
  }
}

void require_checking_memory(int64_t elements, const std::string& what) {
  constexpr double kBytesPerElement = 48;
  require_memory(static_cast<double>(elements) * kBytesPerElement, what);
}

}  // namespace warpgauge::harness
