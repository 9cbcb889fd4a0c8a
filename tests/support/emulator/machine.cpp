#include "machine.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <barrier>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <random>
#include <thread>
#include <vector>

namespace emulator {
namespace {

constexpr int kLanes = 32;
constexpr size_t kStackBytes = 128 << 10;
constexpr size_t kSharedBytes = 228 << 10;
constexpr size_t kSharedGuardBytes = 1024;
constexpr char kPoison = -1;

[[noreturn]] void fail(const char* why) {
  std::fprintf(stderr, "emulated GPU, block %u: %s\n", blockIdx.x, why);
  std::abort();
}

struct Barrier {
  int members = 0;
  int arrived = 0;
  unsigned round = 0;

  bool is_full() const { return arrived > 0 && arrived == members; }
  void open() {
    arrived = 0;
    ++round;
  }
};

struct Warp : Barrier {
  Collective kind = Collective::barrier;
  std::array<std::array<Parcel, kLanes>, 2> values{};  // A lane may start a round while others still read the last.
};

// swapcontext makes a system call, so it only starts a fiber, and longjmp does the switching.
struct Fiber {
  std::jmp_buf context;
  std::unique_ptr<char[]> stack;
  const unsigned* watched = nullptr;
  unsigned seen = 0;
  bool finished = false;

  bool can_run() const { return !finished && (watched == nullptr || *watched != seen); }
};

struct Cluster {
  std::barrier<> barrier;
  std::vector<char*> shared;
  std::vector<std::atomic<bool>> ended;

  explicit Cluster(unsigned size) : barrier(size), shared(size), ended(size) {}
};

alignas(128) thread_local char shared_memory[kSharedBytes];

class Block {
 public:
  void run(const Launch& launch, const std::function<void()>& kernel, Cluster& cluster, bool reversed) {
    kernel_ = &kernel;
    cluster_ = &cluster;
    const int threads = static_cast<int>(launch.threads);
    const int warps = (threads + kLanes - 1) / kLanes;
    std::memset(shared_memory, kPoison, launch.shared_bytes + kSharedGuardBytes);
    warps_.assign(warps, {});
    whole_ = {threads};
    across_ = {threads};
    named_ = {};
    votes_ = {};
    reserved.clear();
    for (int thread = 0; thread < threads; ++thread) {
      ++warps_[thread / kLanes].members;
      fibers_[thread].finished = false;
      fibers_[thread].watched = nullptr;
    }
    while (whole_.members > 0) {
      has_run_ = false;
      for (int turn = 0; turn < warps; ++turn) run_warp(reversed ? warps - 1 - turn : turn, threads, reversed);
      open_a_barrier();
    }
    const char* guard = shared_memory + launch.shared_bytes;
    if (std::count(guard, guard + kSharedGuardBytes, kPoison) != kSharedGuardBytes)
      fail("a write past the end of shared memory");
    for (const auto& [word, value] : reserved) {
      if (*word != value) fail("a signal was overwritten before it was retired");
    }
  }

  const Parcel* exchange(Collective kind, const void* value, size_t bytes) {
    Warp& warp = warps_[threadIdx.x / kLanes];
    auto& values = warp.values[warp.round % 2];
    if (warp.arrived == 0) {
      warp.kind = kind;
      if (warp.members < kLanes) values = {};
    }
    if (warp.kind != kind) fail("the lanes of a warp are at different collectives");
    std::memcpy(values[threadIdx.x % kLanes].bytes, value, bytes);
    wait_at(warp);
    return values.data();
  }

  bool sync(bool vote) {
    bool& any = votes_[whole_.round % 2];
    any = vote || (whole_.arrived > 0 && any);
    wait_at(whole_);
    return any;
  }

  void sync_named(int id, int threads) {
    named_.at(id).members = threads;
    wait_at(named_.at(id));
  }

  void wait_while_equal(const unsigned& word, unsigned value) {
    if (word != value) return;
    Fiber& fiber = fibers_[threadIdx.x];
    fiber.watched = &word;
    fiber.seen = value;
    yield();
    fiber.watched = nullptr;
  }

  void sync_cluster() { wait_at(across_); }
  const Cluster& cluster() const { return *cluster_; }

  std::map<const uint16_t*, uint16_t> reserved;

 private:
  static void live();

  // As far as it can go without the other warps.
  void run_warp(int index, int threads, bool reversed) {
    for (Warp& warp = warps_[index];; warp.open()) {
      for (int turn = 0; turn < kLanes; ++turn) {
        const int thread = index * kLanes + (reversed ? kLanes - 1 - turn : turn);
        if (thread < threads && fibers_[thread].can_run()) resume(thread);
      }
      if (!warp.is_full()) return;
    }
  }

  void open_a_barrier() {
    if (auto* full = std::ranges::find_if(named_, &Barrier::is_full); full != named_.end()) {
      full->open();
    } else if (whole_.is_full()) {
      whole_.open();
    } else if (across_.is_full()) {
      cluster_->barrier.arrive_and_wait();
      across_.open();
    } else if (whole_.members > 0 && !has_run_) {
      fail("threads wait at barriers that the others never reach");
    }
  }

  __attribute__((noinline)) void resume(int thread) {
    has_run_ = true;
    threadIdx = {static_cast<unsigned>(thread), 0, 0};
    if (_setjmp(scheduler_) != 0) return;
    Fiber& fiber = fibers_[threadIdx.x];
    if (fiber.stack) _longjmp(fiber.context, 1);
    fiber.stack.reset(new char[kStackBytes]);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {.ss_sp = fiber.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
    makecontext(&start, live, 0);
    setcontext(&start);
  }

  __attribute__((noinline)) void yield() {
    if (_setjmp(fibers_[threadIdx.x].context) == 0) _longjmp(scheduler_, 1);
  }

  void wait_at(Barrier& barrier) {
    ++barrier.arrived;
    wait_while_equal(barrier.round, barrier.round);
  }

  const std::function<void()>* kernel_ = nullptr;
  Cluster* cluster_ = nullptr;
  std::vector<Fiber> fibers_ = std::vector<Fiber>(1024);
  std::vector<Warp> warps_;
  Barrier whole_, across_;
  std::array<Barrier, 16> named_;
  bool has_run_ = false;
  std::array<bool, 2> votes_{};
  std::jmp_buf scheduler_;
};

thread_local Block block;

void Block::live() {
  for (;; block.yield()) {
    (*block.kernel_)();
    block.fibers_[threadIdx.x].finished = true;
    --block.warps_[threadIdx.x / kLanes].members;
    --block.whole_.members;
    --block.across_.members;
  }
}

}  // namespace

void run(const Launch& launch, const std::function<void()>& kernel) {
  static std::minstd_rand orders;  // NOLINT(cert-msc51-cpp): the same orders in every run.
  const unsigned order = orders() >> 8;
  Cluster cluster(launch.cluster);
  const auto serve = [&](unsigned rank) {
    blockDim = {launch.threads, 1, 1};
    gridDim = {launch.blocks, 1, 1};
    cluster.shared[rank] = shared_memory;
    const unsigned clusters = launch.blocks / launch.cluster;
    for (unsigned turn = 0; turn < clusters; ++turn) {
      blockIdx = {((order & 2) != 0 ? clusters - 1 - turn : turn) * launch.cluster + rank, 0, 0};
      cluster.ended[rank] = false;
      cluster.barrier.arrive_and_wait();
      block.run(launch, kernel, cluster, (order + turn) % 2 != 0);
      cluster.ended[rank] = true;
      cluster.barrier.arrive_and_wait();
    }
  };
  std::vector<std::jthread> others;
  for (unsigned rank = 1; rank < launch.cluster; ++rank) others.emplace_back(serve, rank);
  serve(0);
}

const Parcel* exchange(Collective kind, const void* value, size_t bytes) { return block.exchange(kind, value, bytes); }
void sync_named(int id, int threads) { block.sync_named(id, threads); }
void wait_while_equal(const unsigned& word, unsigned value) { block.wait_while_equal(word, value); }
bool sync_block(bool vote) { return block.sync(vote); }
void reserve(const uint16_t& word) { block.reserved[&word] = word; }
void release(const uint16_t& word) { block.reserved.erase(&word); }
void sync_cluster() { block.sync_cluster(); }
char* dynamic_shared() { return shared_memory; }

// Shared variables are thread-local, and every thread lays those out alike.
void* in_block(const void* shared, int rank) {
  if (block.cluster().ended.at(rank)) fail("an access to the shared memory of a block that has ended");
  return block.cluster().shared[rank] + (static_cast<const char*>(shared) - shared_memory);
}

}  // namespace emulator
