#include <algorithm>
#include <mutex>

#include "common/launch.cuh"

namespace warpgauge {
namespace {

__global__ void probe_kernel() {}

// A query that fails leaves the cautious default, and the launch that follows reports the error.
Device query(int index) {
  Device device;
  cudaFuncAttributes attributes{};
  if (cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, index) != cudaSuccess ||
      cudaDeviceGetAttribute(&device.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, index) != cudaSuccess ||
      cudaFuncGetAttributes(&attributes, probe_kernel) != cudaSuccess) {
    return {};
  }
  device.hopper = attributes.ptxVersion >= 90;
  const cudaLaunchConfig_t config{dim3(16), dim3(1024), 0, nullptr, nullptr, 0};
  int cluster = 1;
  if (device.hopper &&
      cudaFuncSetAttribute(probe_kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1) == cudaSuccess &&
      cudaOccupancyMaxPotentialClusterSize(&cluster, probe_kernel, &config) == cudaSuccess) {
    device.largest_cluster = std::clamp<int>(next_power_of_two(cluster + 1) / 2, 1, 16);
  }
  return device;
}

}  // namespace

const Device& current_device() {
  constexpr int kMostDevices = 64;
  static const Device unknown;
  static Device devices[kMostDevices];
  static std::once_flag queried[kMostDevices];
  int index = 0;
  if (cudaGetDevice(&index) != cudaSuccess || index >= kMostDevices) return unknown;
  std::call_once(queried[index], [&] { devices[index] = query(index); });
  return devices[index];
}

}  // namespace warpgauge
