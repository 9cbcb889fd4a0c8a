// What only the driver can say about a GPU.
#include <algorithm>
#include <array>
#include <mutex>
#include <tuple>

#include "common/launch.cuh"

namespace warpgauge {
namespace {

constexpr int kLargestPortableCluster = 8;

__global__ void probe_kernel() {}

// A query that fails leaves the cautious default, and the launch that follows reports the error.
Device query(int index) {
  Device device;
  cudaFuncAttributes attributes{};
  int has_clusters = 0, kilohertz = 0, memory_kilohertz = 0, bus_bits = 0, driver_version = 0;
  if (cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, index) != cudaSuccess ||
      cudaDeviceGetAttribute(&device.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, index) != cudaSuccess ||
      cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, index) != cudaSuccess ||
      cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, index) != cudaSuccess ||
      cudaDeviceGetAttribute(&memory_kilohertz, cudaDevAttrMemoryClockRate, index) != cudaSuccess ||
      cudaDeviceGetAttribute(&bus_bits, cudaDevAttrGlobalMemoryBusWidth, index) != cudaSuccess ||
      cudaDriverGetVersion(&driver_version) != cudaSuccess ||
      cudaFuncGetAttributes(&attributes, probe_kernel) != cudaSuccess) {
    return {};
  }
  device.hopper = attributes.ptxVersion >= 90;
  device.starts_early = device.hopper && can_start_early(driver_version, CUDART_VERSION);
  if (kilohertz > 0 && memory_kilohertz > 0 && bus_bits > 0)
    device.memory_bytes_per_cycle = static_cast<int>(2.0 * memory_kilohertz * bus_bits / 8 / kilohertz);
  device.largest_cluster = device.hopper && has_clusters != 0 ? 2 * kLargestPortableCluster : 1;
  return device;
}

bool ask_whether_cluster_fits(const void* kernel, const Grid& grid) {
  cudaLaunchAttribute size{};
  size.id = cudaLaunchAttributeClusterDimension;
  size.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  const cudaLaunchConfig_t config{
      dim3(grid.cluster), dim3(grid.threads), static_cast<size_t>(grid.shared_bytes), nullptr, &size, 1};
  int clusters = 0;
  const bool answered =
      (grid.cluster <= kLargestPortableCluster ||
       cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1) == cudaSuccess) &&
      cudaOccupancyMaxActiveClusters(&clusters, kernel, &config) == cudaSuccess;
  if (!answered) cudaGetLastError();  // A refusal is an answer, and not the caller's error.
  return clusters > 0;
}

}  // namespace

const Device& actual_device() {
  constexpr int kMostDevices = 64;
  // Without a GPU, size queries answer for the least that a supported one has.
  static const Device unknown{.shared_bytes = kLeastSharedBytes};
  static Device devices[kMostDevices];
  static std::once_flag queried[kMostDevices];
  int index = 0;
  if (cudaGetDevice(&index) != cudaSuccess || index >= kMostDevices) return unknown;
  std::call_once(queried[index], [&] { devices[index] = query(index); });
  return devices[index];
}

bool cluster_fits(const void* kernel, const Grid& grid) {
  using Question = std::tuple<const Device*, const void*, int, int, int64_t>;
  using Answer = std::pair<Question, bool>;
  // Asking takes about as long as a launch, so the latest answers are kept.
  thread_local std::array<Answer, 16> answers{};
  thread_local unsigned asked = 0;
  const Question question{&actual_device(), kernel, grid.cluster, grid.threads, grid.shared_bytes};
  for (const auto& [earlier, fits] : answers) {
    if (earlier == question) return fits;
  }
  return (answers[asked++ % answers.size()] = {question, ask_whether_cluster_fits(kernel, grid)}).second;
}

}  // namespace warpgauge
