// Takes the place of the library's header of this name.
#pragma once

#include <cfloat>

namespace warpgauge {

inline float flushed(float x) { return std::abs(x) < FLT_MIN ? 0 * x : x; }
inline float fast_exp2(float x) { return flushed(std::exp2(x)); }
inline float fast_reciprocal(float x) { return flushed(1 / flushed(x)); }
inline float fast_sqrt(float x) { return std::sqrt(flushed(x)); }
// With as large an error as the instruction may have.
inline float rough_tanh(float x) { return std::tanh(x) * (1 + 0x1p-11F * std::sin(1000 * std::clamp(x, -9.0F, 9.0F))); }

inline float max_or_nan(float one, float other) {
  return std::isunordered(one, other) ? __uint_as_float(0x7fffffff) : std::max(one, other);
}

inline uint32_t signs_of_halves(uint32_t word) { return (word >> 15 & 0x10001U) * 0xffffU; }
inline void prefetch(const void* /*address*/) {}
inline void prefetch_bulk(const void* /*address*/, unsigned /*bytes*/) {}
inline void admit_next_kernel() {}
inline void await_previous_kernel() {}

template <int kThreads>
void barrier_wait(int id) {
  emulator::sync_named(id, kThreads);
}

template <class T>
T* dynamic_shared() {
  return reinterpret_cast<T*>(emulator::dynamic_shared());
}

inline uint32_t shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - emulator::dynamic_shared();
}

namespace cluster {

inline void arrive() {}
inline void wait() { emulator::sync_cluster(); }
inline void sync() { emulator::sync_cluster(); }

template <class T>
T* in_block(T* shared, int rank) {
  return static_cast<T*>(emulator::in_block(shared, rank));
}

struct Inbox {
  void open() {}
  void send(void* place, uint32_t word, int rank) { *in_block(static_cast<uint32_t*>(place), rank) = word; }
  void receive(int /*words*/, int /*round*/) { sync(); }
  uint64_t unused;
};

}  // namespace cluster
}  // namespace warpgauge
