// The one use that the kernels make of CUB's block scan.
#pragma once

#include <numeric>

namespace cub {

enum BlockScanAlgorithm { BLOCK_SCAN_WARP_SCANS };

template <class T, int kThreads, BlockScanAlgorithm>
class BlockScan {
 public:
  using TempStorage = std::array<T, kThreads>;

  explicit BlockScan(TempStorage& storage) : values_(storage) {}

  void ExclusiveSum(T value, T& before, T& total) {
    values_[threadIdx.x] = value;
    __syncthreads();
    before = std::accumulate(values_.begin(), values_.begin() + threadIdx.x, T{});
    total = std::accumulate(values_.begin() + threadIdx.x, values_.end(), before);
  }

 private:
  TempStorage& values_;
};

}  // namespace cub
