#include <algorithm>

#include "harness/device/backend.h"
#include "harness/device/cuda_handles.h"
#include "harness/device/throttle.h"

namespace warpgauge::harness {
namespace {

constexpr int kThreads = 256;

__device__ int64_t first_position() { return blockIdx.x * int64_t{kThreads} + threadIdx.x; }
__device__ int64_t grid_size() { return gridDim.x * int64_t{kThreads}; }

__global__ void generate_kernel(View view, int64_t count, Fill fill, uint64_t seed) {
  for (int64_t at = first_position(); at < count; at += grid_size()) {
    store_element(view.at(at), view.type, fill_value(fill, seed, at, view.shape[view.rank - 1]));
  }
}

__global__ void convert_kernel(View from, int64_t count, View to) {
  for (int64_t at = first_position(); at < count; at += grid_size()) {
    store_element(to.at(at), to.type, load_element(from.at(at), from.type));
  }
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
    for_each(generate_kernel, view, fill, seed);
  }

  void write(const View& view, const Tensor& tensor) override {
    const View staged = staging(tensor.shape);
    transfer(staged.data, tensor.values.data(), tensor.count() * sizeof(double));
    for_each(convert_kernel, staged, view);
  }

  Tensor read(const View& view) override {
    Tensor tensor(Shape(view.shape, view.shape + view.rank));
    const View staged = staging(tensor.shape);
    for_each(convert_kernel, view, staged);
    transfer(tensor.values.data(), staged.data, tensor.count() * sizeof(double));
    return tensor;
  }

  uint64_t checksum(const View& view) override {
    uint64_t sum = 0;
    if (view.count() == 0) return sum;
    char* total = staging({1}).data;
    set_bytes(total, sizeof sum, 0);
    for_each(checksum_kernel, view, reinterpret_cast<unsigned long long*>(total));
    transfer(&sum, total, sizeof sum);
    return sum;
  }

  void stall() override { spin(4'000'000); }

  void finish() override {
    check(cudaDeviceSynchronize());
    check(cudaGetLastError());
  }

  Replay record(const std::function<void()>& work, bool capturable) override {
    const std::shared_ptr<CUgraphExec_st> graph = capturable ? capture(work) : nullptr;
    return {graph ? "graph" : "events", [this, graph, work] {
              spin(100'000);  // Lets the host enqueue everything before the first event is reached.
              check(cudaEventRecord(start_.get(), stream_.get()));
              if (graph)
                check(cudaGraphLaunch(graph.get(), stream_.get()));
              else
                work();
              check(cudaEventRecord(stop_.get(), stream_.get()));
              check(cudaEventSynchronize(stop_.get()));
              float milliseconds = 0;
              check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
              return milliseconds * 1e-3;
            }};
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
  void for_each(Kernel kernel, const View& view, Args... args) {
    if (view.count() == 0) return;
    kernel<<<std::min<int64_t>(view.count() / kThreads + 1, 4096), kThreads, 0, stream_.get()>>>(view, view.count(),
                                                                                                 args...);
    check(cudaGetLastError());
  }

  void spin(int64_t cycles) {
    spin_kernel<<<1, 1, 0, stream_.get()>>>(cycles);
    check(cudaGetLastError());
  }

  void transfer(void* to, const void* from, size_t bytes) {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()));
    check(cudaStreamSynchronize(stream_.get()));
  }

  View staging(const Shape& shape) {
    if (count_of(shape) > staging_count_) {
      staging_ = allocate(count_of(shape) * sizeof(double));
      staging_count_ = count_of(shape);
    }
    return dense_view(staging_.get(), Element::fp64, shape);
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
  std::shared_ptr<char> staging_;
  int64_t staging_count_ = 0;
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
