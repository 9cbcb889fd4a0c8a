#include <algorithm>
#include <mutex>
#include <utility>

#include "harness/device/backend.h"
#include "harness/device/cuda_handles.h"
#include "harness/device/products.h"
#include "harness/device/throttle.h"

namespace warpgauge::harness {
namespace {

constexpr int kThreads = 256;
constexpr size_t kMostPendingSums = 4096;
constexpr int64_t kLeastLeadCycles = 100'000;
constexpr double kMostCyclesPerSecond = 3e9;

__device__ int64_t first_position() { return blockIdx.x * int64_t{kThreads} + threadIdx.x; }
__device__ int64_t grid_size() { return gridDim.x * int64_t{kThreads}; }

__global__ void generate_kernel(View view, int64_t count, Fill fill, uint64_t key) {
  for (int64_t at = first_position(); at < count; at += grid_size())
    store_element(view.at(at), view.type, fill_value(fill, key, at, view.shape[view.rank - 1]));
}

// A warp takes a line.
__global__ void normalised_lines_kernel(View view, int64_t count, Fill fill, uint64_t key) {
  const int64_t length = view.shape[view.rank - 1];
  for (int64_t start = first_position() / 32 * length; start < count; start += grid_size() / 32 * length) {
    const int64_t first = start + threadIdx.x % 32;
    float total = 0;
    for (int64_t at = first; at < start + length; at += 32) total += share_of_total(fill, key, at);
    for (int step = 16; step > 0; step /= 2) total += __shfl_xor_sync(~0U, total, step);
    for (int64_t at = first; at < start + length; at += 32)
      store_element(view.at(at), view.type, fill_value(fill, key, at, length, total));
  }
}

__global__ void convert_kernel(View from, int64_t count, View to, Variation variation) {
  for (int64_t at = first_position(); at < count; at += grid_size()) convert_element(from, to, at, count, variation);
}

// Every block reads every sector, since each part of the cache keeps its own copy of what its multiprocessors read.
__global__ void warm_kernel(const char* data, int64_t bytes) {
  for (int64_t at = threadIdx.x * 32; at < bytes; at += blockDim.x * 32)
    (void)*static_cast<const volatile char*>(data + at);
}

__global__ void checksum_kernel(View view, int64_t count, unsigned long long* total) {
  unsigned long long sum = 0;
  for (int64_t at = first_position(); at < count; at += grid_size()) sum += view.checksum_term(at);
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

__global__ void stream_kernel(uint4* to, const uint4* from, int64_t count) {
  if (first_position() < count) to[first_position()] = from[first_position()];
}

__global__ void spin_kernel(int64_t cycles) {
  for (const int64_t start = clock64(); clock64() - start < cycles;) __nanosleep(1000);
}

__global__ void empty_kernel() {}

// What one thread needs to read from the GPU.
struct Lane {
  std::shared_ptr<CUstream_st> stream = make_stream();
  std::shared_ptr<char> device, host;
  int64_t bytes = 0;

  void grow(int64_t needed) {
    bytes = std::max<int64_t>(needed, 2 << 20);
    void* pinned = nullptr;
    check(cudaMallocHost(&pinned, bytes));
    host = {static_cast<char*>(pinned), cudaFreeHost};
    device = make_device_memory(bytes);
  }
};

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend() {
    check(cudaGetDeviceProperties(&properties_, 0));
    check(cudaDeviceGetPCIBusId(bus_id_, sizeof bus_id_, 0));
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, spin_kernel));  // Fails if the build has no code for this GPU.
  }

  std::string name() const override { return properties_.name; }
  void* stream() const override { return stream_.get(); }
  double cache_bytes() const override { return properties_.l2CacheSize; }
  bool throttled() const override { return is_throttled(bus_id_); }

  double free_bytes() const override {
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total));
    return static_cast<double>(free);
  }

  double rated_bandwidth() const override {
    int kilohertz = 0;
    check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, 0));
    return 2e3 * kilohertz * properties_.memoryBusWidth / 8;
  }

  std::shared_ptr<char> allocate(int64_t bytes) override {
    void* data = nullptr;
    const cudaError_t error = cudaMalloc(&data, bytes);
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw std::bad_alloc();
    }
    check(error);
    return {static_cast<char*>(data), cudaFree};
  }

  void set_bytes(char* data, int64_t bytes, uint8_t value) override {
    if (bytes > 0) check(cudaMemsetAsync(data, value, bytes, stream_.get()));
  }

  void generate(const View& view, const Fill& fill, uint64_t seed) override {
    for_each(stream_.get(), needs_line_total(fill) ? normalised_lines_kernel : generate_kernel, view, fill,
             key_of(fill, seed));
  }

  Packed resident(const Packed& tensor) override {
    const int64_t bytes = tensor.count() * size_of(tensor.view.type);
    Packed copy = tensor;
    copy.memory = allocate(bytes);
    copy.view.data = copy.memory.get();
    transfer(stream_.get(), copy.view.data, tensor.view.data, bytes);
    return copy;
  }

  void convert(const View& from, const View& to, Variation variation) override {
    for_each(stream_.get(), convert_kernel, from, to, variation);
  }

  Tensor read(const View& view) override {
    Lane lane = take_lane();
    const int64_t bytes = view.count() * size_of(view.type);
    if (bytes > lane.bytes) lane.grow(bytes);
    if (!view.dense)
      for_each(lane.stream.get(), convert_kernel, view, dense_view(lane.device.get(), view.type, shape_of(view)),
               Variation{});
    transfer(lane.stream.get(), lane.host.get(), view.dense ? view.data : lane.device.get(), bytes);
    Tensor tensor = read_view(dense_view(lane.host.get(), view.type, shape_of(view)));
    const std::lock_guard lock(lanes_mutex_);
    idle_lanes_.push_back(std::move(lane));
    return tensor;
  }

  Packed fetch(const View& view) override {
    const Packed copy(view.type, shape_of(view));
    const int64_t bytes = view.count() * view.element_bytes;
    const std::shared_ptr<char> gathered = view.dense ? nullptr : allocate(bytes);
    if (gathered) convert(view, dense_view(gathered.get(), view.type, shape_of(view)), {});
    transfer(stream_.get(), copy.view.data, gathered ? gathered.get() : view.data, bytes);
    return copy;
  }

  void enqueue_checksum(const View& view) override {
    if (pending_sums_ == kMostPendingSums) fetch_checksums();
    if (pending_sums_ == 0) set_bytes(device_sums_.get(), kMostPendingSums * sizeof(uint64_t), 0);
    for_each(stream_.get(), checksum_kernel, view,
             reinterpret_cast<unsigned long long*>(device_sums_.get()) + pending_sums_++);
  }

  std::vector<uint64_t> take_checksums() override {
    fetch_checksums();
    return std::exchange(sums_, {});
  }

  void warm(const View& view) override {
    if (view.count() > 0)
      warm_kernel<<<16, 1024, 0, stream_.get()>>>(view.data, view.at(view.count() - 1) - view.data + 1);
  }

  void stall() override { spin(4'000'000); }

  void finish() override {
    check(cudaDeviceSynchronize());
    check(cudaGetLastError());
  }

  Replay record(const std::function<void()>& work, bool capturable) override {
    const std::shared_ptr<CUgraphExec_st> graph = capturable ? capture(work) : nullptr;
    const auto launch = [this, graph, work] {
      if (graph) return check(cudaGraphLaunch(graph.get(), stream_.get()));
      work();
      check(cudaDeviceSynchronize());  // Work that was left running on another stream counts too.
    };
    return {graph ? "graph" : "events",
            [this, launch, own_cost = timer_cost()] { return std::max(between_events(launch) - own_cost, 0.0); }};
  }

  Replay record_queued(const std::function<void()>& work, double lead_seconds) override {
    const auto lead = std::max(kLeastLeadCycles, static_cast<int64_t>(lead_seconds * kMostCyclesPerSecond));
    return {"queued", [this, lead, direct = record(work, false)] {
              spin(lead);
              return direct.seconds();
            }};
  }

  void launch_empty_kernel() override { empty_kernel<<<1, 1, 0, stream_.get()>>>(); }

  std::vector<std::function<void()>> products(ProductType type, int64_t side) override {
    return cublas_products(*this, type, side);
  }

  void copy(Copier copier, char* to, const char* from, int64_t bytes) override {
    if (copier == Copier::cublas) {
      check(cublasScopy_64(cublas_handle(), bytes / 4, reinterpret_cast<const float*>(from), 1,
                           reinterpret_cast<float*>(to), 1));
      return;
    }
    const int64_t count = bytes / sizeof(uint4);
    stream_kernel<<<count / kThreads + 1, kThreads, 0, stream_.get()>>>(reinterpret_cast<uint4*>(to),
                                                                        reinterpret_cast<const uint4*>(from), count);
    check(cudaGetLastError());
  }

 private:
  template <class Kernel, class... Args>
  static void for_each(cudaStream_t stream, Kernel kernel, const View& view, Args... args) {
    if (view.count() == 0) return;
    kernel<<<std::min<int64_t>(view.count() / kThreads + 1, 4096), kThreads, 0, stream>>>(view, view.count(), args...);
    check(cudaGetLastError());
  }

  double between_events(const std::function<void()>& work) {
    spin(kLeastLeadCycles);  // Lets the host enqueue everything before the first event is reached.
    check(cudaEventRecord(start_.get(), stream_.get()));
    work();
    check(cudaEventRecord(stop_.get(), stream_.get()));
    check(cudaEventSynchronize(stop_.get()));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    return milliseconds * 1e-3;
  }

  // What two events measure with nothing between them.
  double timer_cost() {
    for (int round = 0; round < 5 && !timer_measured_; ++round)
      timer_cost_ = std::min(timer_cost_, between_events([] {}));
    timer_measured_ = true;
    return timer_cost_;
  }

  void spin(int64_t cycles) {
    spin_kernel<<<1, 1, 0, stream_.get()>>>(cycles);
    check(cudaGetLastError());
  }

  static void transfer(cudaStream_t stream, void* to, const void* from, size_t bytes) {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    check(cudaStreamSynchronize(stream));
  }

  Lane take_lane() {
    const std::lock_guard lock(lanes_mutex_);
    if (idle_lanes_.empty()) return {};
    Lane lane = std::move(idle_lanes_.back());
    idle_lanes_.pop_back();
    return lane;
  }

  void fetch_checksums() {
    const size_t first = sums_.size();
    sums_.resize(first + pending_sums_);
    transfer(stream_.get(), sums_.data() + first, device_sums_.get(),
             std::exchange(pending_sums_, 0) * sizeof(uint64_t));
  }

  // Null if the work cannot be captured.
  std::shared_ptr<CUgraphExec_st> capture(const std::function<void()>& work) {
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal));
    bool enqueued = true;
    try {
      work();
    } catch (const std::exception&) {
      enqueued = false;  // A real fault shows again when the work runs uncaptured.
    }
    cudaGraph_t graph = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(stream_.get(), &graph);
    const std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)> owner(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    if (enqueued && ended == cudaSuccess && cudaGraphInstantiate(&executable, graph) == cudaSuccess)
      return {executable, cudaGraphExecDestroy};
    cudaGetLastError();
    return nullptr;
  }

  std::shared_ptr<CUstream_st> stream_ = make_stream();
  std::shared_ptr<CUevent_st> start_ = make_event(), stop_ = make_event();
  cudaDeviceProp properties_{};
  char bus_id_[32] = {};
  double timer_cost_ = 1;
  bool timer_measured_ = false;
  std::mutex lanes_mutex_;
  std::vector<Lane> idle_lanes_;
  std::shared_ptr<char> device_sums_ = make_device_memory(kMostPendingSums * sizeof(uint64_t));
  size_t pending_sums_ = 0;
  std::vector<uint64_t> sums_;
};

Gpu open_gpu() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) return {nullptr, "no usable GPU (the NVIDIA driver is missing or too old)"};
  if (error != cudaSuccess) return {nullptr, std::string("no usable GPU (") + cudaGetErrorString(error) + ")"};
  try {
    return {new CudaBackend, ""};  // Lives until the process ends, as the CUDA context does.
  } catch (const std::runtime_error& failure) {
    return {nullptr, std::string("no usable GPU (") + failure.what() + ")"};
  }
}

}  // namespace

const Gpu& gpu() {
  static const Gpu opened = open_gpu();
  return opened;
}

cublasHandle_t cublas_handle() {
  static const cublasHandle_t handle = [] {
    open_cublas();
    constexpr size_t kWorkspaceBytes = 32 << 20;  // Its own workspace keeps allocations out of graphs.
    cublasHandle_t created = nullptr;
    void* workspace = nullptr;
    check(cublasCreate(&created));
    check(cublasSetStream(created, static_cast<cudaStream_t>(gpu().backend->stream())));
    check(cudaMalloc(&workspace, kWorkspaceBytes));
    check(cublasSetWorkspace(created, workspace, kWorkspaceBytes));
    check(cublasSetMathMode(created, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    return created;
  }();
  return handle;
}

}  // namespace warpgauge::harness
