// Turns a call's outputs into NaN if its cu_seqlens are not offsets. They are on the device, so no status can say so.
#include "rwkv7/kernels.cuh"
#include "rwkv7/states.cuh"

namespace warpgauge::rwkv7 {
namespace {

// Each reads all offsets, and has little else to do unless they are bad.
constexpr int kBlocks = 8;

struct Span {
  void* data = nullptr;
  int64_t bytes = 0;
};

struct Outputs {
  Span spans[7];
  Rwkv7Pool pool;
};

// All ones is NaN in every type.
__device__ void spoil(Span span) {
  if (span.data == nullptr) return;
  for (int64_t at = blockIdx.x * blockDim.x + threadIdx.x; at < span.bytes / 2; at += gridDim.x * blockDim.x)
    static_cast<uint16_t*>(span.data)[at] = 0xffff;
}

__global__ void offsets_kernel(const __grid_constant__ Rwkv7Inputs in, const __grid_constant__ Outputs outputs) {
  await_previous_kernel();
  bool bad = in.cu_seqlens[0] != 0 || in.cu_seqlens[in.sequences] > in.tokens;
  for (int64_t at = threadIdx.x; at < in.sequences; at += blockDim.x) bad |= in.cu_seqlens[at + 1] < in.cu_seqlens[at];
  if (__syncthreads_or(bad) == 0) return;
  for (const Span& span : outputs.spans) spoil(span);
  const Rwkv7Pool& pool = outputs.pool;
  for (int64_t at = 0; at < in.sequences && pool.slots != nullptr; ++at) {
    const int64_t slot = pool.slots[at];
    if (slot >= 0 && slot < pool.entries)
      spoil(
          {StateMemory::at(pool.states, pool.dtype, slot, pool.stride).data, state_elements(in) * size_of(pool.dtype)});
  }
}

Span tokens_of(const Rwkv7Inputs& in, void* tensor, int width, bool fp32 = false) {
  return {tensor, in.tokens * in.heads * width * (fp32 ? 4 : size_of(in.dtype))};
}

Span states_of(const Rwkv7Inputs& in, float* states) { return {states, in.sequences * state_elements(in) * 4}; }

Status guard(const Rwkv7Inputs& in, const Outputs& outputs, Status before, Stream stream) {
  if (in.cu_seqlens == nullptr || !before.ok()) return before;
  return launch(before.detail, offsets_kernel, {.blocks = kBlocks, .early_start = true}, stream, in, outputs);
}

}  // namespace

Status guard_offsets(const Rwkv7Forward& p, Status before, Stream stream) {
  const Rwkv7Inputs& in = p.in;
  return guard(in, {{tokens_of(in, p.o, in.value_dim), states_of(in, p.final_state)}, p.pool}, before, stream);
}

Status guard_offsets(const Rwkv7Backward& p, Status before, Stream stream) {
  const Rwkv7Inputs& in = p.in;
  const auto keys = [&](void* tensor) { return tokens_of(in, tensor, in.key_dim); };
  return guard(in,
               {{keys(p.dr), tokens_of(in, p.dw, in.key_dim, in.fp32_w), keys(p.dk), tokens_of(in, p.dv, in.value_dim),
                 keys(a_source_gradient(p)), keys(b_source_gradient(p)), states_of(in, p.dinitial_state)}},
               before, stream);
}

}  // namespace warpgauge::rwkv7
