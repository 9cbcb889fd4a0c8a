#include "harness/base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <optional>
#include <random>

#include "harness/base/errors.h"
#include "harness/base/text.h"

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

// These two return errno, or 0.
int write_all(int file, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(file, contents.data(), contents.size());
    if (written < 0) return errno;
    contents.remove_prefix(written);
  }
  return 0;
}

int write_file(const fs::path& path, int flags, std::string_view contents) {
  const int file = open(path.c_str(), O_WRONLY | flags, 0666);
  if (file < 0) return errno;
  int error = write_all(file, contents);
  if (error == 0 && (flags & O_CREAT) != 0 && fsync(file) != 0) error = errno;
  if (close(file) != 0 && error == 0) error = errno;
  return error;
}

bool is_open_as(const fs::path& path, int descriptor) {
  struct stat named {};
  struct stat opened {};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 && named.st_dev == opened.st_dev &&
         named.st_ino == opened.st_ino;
}

std::optional<int> inherited_descriptor(const fs::path& path) {
  if (path == "/dev/null") return std::nullopt;
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    if (is_open_as(path, descriptor)) return descriptor;
  }
  const std::optional<double> number = parse_number(path.filename().string());
  std::error_code ignored;
  if (!number || !fs::exists(path) || !fs::equivalent(path.parent_path(), "/dev/fd", ignored)) return std::nullopt;
  return static_cast<int>(*number);
}

// The file that a name leads to, through any links.
fs::path resolved(const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)); }

}  // namespace

bool is_stream(const fs::path& path) {
  return fs::is_character_file(path) || fs::is_fifo(path) || inherited_descriptor(path).has_value();
}

bool is_standard_output(const fs::path& path) { return inherited_descriptor(path) == STDOUT_FILENO; }

bool same_file(const fs::path& one, const fs::path& other) {
  if (inherited_descriptor(one)) return inherited_descriptor(one) == inherited_descriptor(other);
  if (is_stream(one) || is_stream(other)) return one == other && one != "/dev/null";
  std::error_code ignored;
  return fs::equivalent(one, other, ignored) || resolved(one) == resolved(other);
}

std::string extension_of(const fs::path& path) { return normalised_name(path.extension().string()); }

std::string first_bytes(const fs::path& path, size_t count) {
  if (!fs::is_regular_file(path)) return "";
  std::string start(count, '\0');
  start.resize(std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
  return start;
}

void require_writable(const fs::path& path) {
  if (is_stream(path)) return;
  if (fs::is_directory(path)) refuse("cannot write {}: it is a folder", path.string());
  const fs::path folder = resolved(path).parent_path();
  if (!fs::is_directory(folder)) refuse("cannot write {}: there is no folder {}", path.string(), folder.string());
  if (access(folder.c_str(), W_OK) != 0) refuse("cannot write {}: {}", path.string(), std::strerror(errno));
}

void write_atomically(const fs::path& path, std::string_view contents) {
  require_writable(path);
  int error = 0;
  if (const std::optional<int> descriptor = inherited_descriptor(path)) {
    error = write_all(*descriptor, contents);
  } else if (is_stream(path)) {
    error = write_file(path, 0, contents);
  } else {
    const fs::path target = resolved(path);
    // Machines that share a folder may have processes of the same number.
    const fs::path temporary =
        target.parent_path() / fmt::format(".warpgauge-{}-{:x}.tmp", getpid(), std::random_device()());
    const DeferredSignals deferred;
    error = write_file(temporary, O_CREAT | O_EXCL, contents);
    struct stat earlier {};
    if (stat(target.c_str(), &earlier) == 0) chmod(temporary.c_str(), earlier.st_mode);
    if (error == 0 && rename(temporary.c_str(), target.c_str()) != 0) error = errno;
    if (error != 0) unlink(temporary.c_str());
  }
  if (error != 0) refuse("cannot write {}: {}", path.string(), std::strerror(error));
}

UpdateLock::UpdateLock(const fs::path& path) : lock_(resolved(path)) {
  lock_.replace_filename("." + lock_.filename().string().substr(0, 200) + ".lock");
  // The holder removes the file as it lets go, so a lock counts only while its file still has the name.
  while (!is_open_as(lock_, descriptor_)) {
    if (descriptor_ >= 0) close(descriptor_);
    descriptor_ = open(lock_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0 || flock(descriptor_, LOCK_EX) != 0)
      refuse("cannot lock {}: {}", path.string(), std::strerror(errno));
  }
}

UpdateLock::~UpdateLock() {
  unlink(lock_.c_str());
  close(descriptor_);
}

}  // namespace warpgauge::harness
