// A plug-in that adds an fp32 softmax named `mine`. From the checkout:
//   nvcc -shared -Xcompiler -fPIC -arch=sm_80 -I apps/plugin examples/plugin.cu -o libmine.so
//   build/warpgauge validate --sweep --op softmax_fwd --plugin libmine.so --impl mine
#include <warpgauge/plugin.h>

// A warp per row.
__global__ void softmax(const float* x, float* y, int64_t cols, int64_t x_stride, int64_t y_stride) {
  x += blockIdx.x * x_stride;
  y += blockIdx.x * y_stride;
  float maximum = -INFINITY;
  for (int64_t col = threadIdx.x; col < cols; col += 32) maximum = fmaxf(maximum, x[col]);
  for (int step = 16; step > 0; step /= 2) maximum = fmaxf(maximum, __shfl_xor_sync(~0U, maximum, step));
  double sum = 0;
  for (int64_t col = threadIdx.x; col < cols; col += 32) sum += expf(x[col] - maximum);
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
  for (int64_t col = threadIdx.x; col < cols; col += 32) y[col] = expf(x[col] - maximum) / static_cast<float>(sum);
}

static const char* declines(const WarpgaugeCall* call) {
  return warpgauge_input(call, "x")->dtype.bits == 32 ? nullptr : "mine takes fp32 only";
}

static const char* run(const WarpgaugeCall* call) {
  const DLTensor& x = *warpgauge_input(call, "x");
  const DLTensor& y = *warpgauge_output(call, "y");
  if (x.shape[0] == 0) return nullptr;
  softmax<<<x.shape[0], 32, 0, static_cast<cudaStream_t>(call->stream)>>>(
      static_cast<const float*>(x.data), static_cast<float*>(y.data), x.shape[1], x.strides[0], y.strides[0]);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

const WarpgaugePlugin* warpgauge_plugin() {
  static const WarpgaugeImplementation mine{"softmax_fwd", "mine", kDLCUDA, run, declines};
  static const WarpgaugePlugin plugin{WARPGAUGE_PLUGIN_VERSION, &mine, 1};
  return &plugin;
}
