// Runs a CUDA kernel's C++ on the CPU: a fiber for each thread, and a system thread for each block of a cluster.
//
// Lanes and warps take turns in an order that changes from block to block, so a missing barrier shows as a wrong or
// unrepeatable result. It knows nothing of time, registers or the GPU's memory model.
#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <functional>

inline thread_local uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

struct Launch {
  unsigned blocks = 1;
  unsigned threads = 1;
  unsigned cluster = 1;
  size_t shared_bytes = 0;
};

void run(const Launch& launch, const std::function<void()>& kernel);

enum class Collective { barrier, shuffle, vote, reduce, matrix, product };
struct alignas(16) Parcel {
  char bytes[64];
};
// Waits for the warp's lanes, and returns what each gave. Aborts if they are at different kinds of collective.
const Parcel* exchange(Collective kind, const void* value, size_t bytes);

// Valid until the next collective.
template <class T>
struct Shared {
  static_assert(sizeof(T) <= sizeof(Parcel));
  const Parcel* parcels;
  const T& operator[](unsigned lane) const { return *reinterpret_cast<const T*>(parcels + lane); }
};

template <class T>
Shared<T> share(Collective kind, const T& value) {
  return {exchange(kind, &value, sizeof value)};
}

void sync_named(int id, int threads);
// Lets other warps run until one of them has changed the word.
void wait_while_equal(const unsigned& word, unsigned value);
// Returns whether any thread gave true.
bool sync_block(bool vote = false);
// A part of a signal, which must keep its value until it is released or the block ends.
void reserve(const uint16_t& word);
void release(const uint16_t& word);
void sync_cluster();

char* dynamic_shared();
void* in_block(const void* shared, int rank);

}  // namespace emulator
