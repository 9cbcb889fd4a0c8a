// CUDA's keywords and intrinsics in host C++. Comes before every kernel source that the emulator compiles.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <tuple>
#include <utility>

#include "../machine.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#define __shared__ thread_local
#define __launch_bounds__(...)
#define __builtin_assume(...)
#define __grid_constant__
#define cudaLaunchKernelEx emulator::launch_kernel
#define cudaFuncSetAttribute(...) cudaSuccess

namespace emulator {

template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments... arguments) {
  Launch launch{config->gridDim.x, config->blockDim.x, 1, config->dynamicSmemBytes};
  if (config->numAttrs > 0 && config->attrs[0].id == cudaLaunchAttributeClusterDimension)
    launch.cluster = config->attrs[0].val.clusterDim.x;
  if (launch.threads == 0 || launch.blocks % launch.cluster != 0) return cudaErrorInvalidConfiguration;
  run(launch, [&] { kernel(arguments...); });
  return cudaSuccess;
}

template <class T>
T shuffle(T value, unsigned from) {
  return share(Collective::shuffle, value)[from % 32];
}

template <class T, class Combine>
T reduce(T value, Combine combine, Collective kind = Collective::reduce) {
  const auto all = share(kind, value);
  T total = all[0];
  for (unsigned lane = 1; lane < 32; ++lane) total = combine(total, all[lane]);
  return total;
}

}  // namespace emulator

template <class One, class Other>
auto min(One one, Other other) {
  return std::min<std::common_type_t<One, Other>>(one, other);
}
template <class One, class Other>
auto max(One one, Other other) {
  return std::max<std::common_type_t<One, Other>>(one, other);
}
using std::abs;
using std::isfinite;

inline void __syncthreads() { emulator::sync_block(); }
inline int __syncthreads_or(int vote) { return emulator::sync_block(vote != 0) ? 1 : 0; }
inline void __syncwarp() { emulator::share(emulator::Collective::barrier, 0); }

template <class T>
T __shfl_sync(unsigned /*lanes*/, T value, int from, unsigned width = 32) {
  return emulator::shuffle(value, threadIdx.x / width * width + from % width);
}
template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int step) {
  return emulator::shuffle(value, threadIdx.x ^ step);
}
template <class T>
T __shfl_up_sync(unsigned /*lanes*/, T value, unsigned step) {
  return emulator::shuffle(value, threadIdx.x - (threadIdx.x % 32 >= step ? step : 0));
}
template <class T>
T __shfl_down_sync(unsigned /*lanes*/, T value, unsigned step) {
  return emulator::shuffle(value, threadIdx.x + (threadIdx.x % 32 + step < 32 ? step : 0));
}

inline unsigned __ballot_sync(unsigned /*lanes*/, bool vote) {
  return emulator::reduce(vote ? 1U << threadIdx.x % 32 : 0, std::plus{}, emulator::Collective::vote);
}
inline unsigned __match_any_sync(unsigned lanes, int value) {
  unsigned same = 0;
  for (int lane = 0; lane < 32; ++lane) same |= (__shfl_sync(lanes, value, lane) == value ? 1U : 0U) << lane;
  return same;
}
inline bool __any_sync(unsigned lanes, bool vote) { return __ballot_sync(lanes, vote) != 0; }
inline bool __all_sync(unsigned lanes, bool vote) { return !__any_sync(lanes, !vote); }

template <class T>
T __reduce_add_sync(unsigned /*lanes*/, T value) {
  return emulator::reduce(value, std::plus{});
}
template <class T>
T __reduce_max_sync(unsigned /*lanes*/, T value) {
  return emulator::reduce(value, max<T, T>);
}
template <class T>
T __reduce_min_sync(unsigned /*lanes*/, T value) {
  return emulator::reduce(value, min<T, T>);
}

// Only one thread runs at a time outside clusters, and no kernel aims an atomic at another block's memory.
template <class T>
T atomicAdd(T* at, T value) {
  return std::exchange(*at, *at + value);
}
inline unsigned atomicInc(unsigned* at, unsigned last) { return std::exchange(*at, *at >= last ? 0 : *at + 1); }
template <class T>
T atomicOr(T* at, T value) {
  return std::exchange(*at, *at | value);
}
template <class T>
T atomicExch(T* at, T value) {
  return std::exchange(*at, value);
}
template <class T>
T __ldcs(const T* from) {
  return *from;
}
template <class T>
void __stcs(T* at, T value) {
  *at = value;
}
template <class T>
void __stwb(T* at, T value) {
  *at = value;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(uint64_t bits) { return std::popcount(bits); }
inline int __ffs(unsigned bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline unsigned __umulhi(unsigned one, unsigned other) { return uint64_t{one} * other >> 32; }
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) << std::min(shift, 32U) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  unsigned result = 0;
  for (int byte = 0; byte < 4; ++byte)
    result |= ((uint64_t{high} << 32 | low) >> 8 * (choice >> 4 * byte & 7) & 0xff) << 8 * byte;
  return result;
}

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline int __viaddmin_s32_relu(int one, int other, int most) { return std::clamp(one + other, 0, most); }
// The GPU's arithmetic has only one NaN.
inline float __fadd_rn(float one, float other) {
  return std::isnan(one + other) ? __uint_as_float(0x7fffffff) : one + other;
}
#define __log2f std::log2  // The C library declares this name, and does not define it.
inline unsigned __float2uint_rz(float value) { return value >= 0x1p32F ? UINT32_MAX : value > 0 ? value : 0; }
inline float __frcp_rn(float value) { return 1 / value; }
inline float __fdividef(float one, float other) { return one / other; }
// NOLINTEND(bugprone-reserved-identifier)
