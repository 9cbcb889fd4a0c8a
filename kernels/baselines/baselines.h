// The obvious kernels and the library versions that the tuned ones are timed against.
// They take the library's argument structs, already checked and with every stride set.
#pragma once

#include "warpgauge/router.h"
#include "warpgauge/rwkv7.h"
#include "warpgauge/softmax.h"
#include "warpgauge/sse.h"
#include "warpgauge/topk.h"

struct cublasContext;

namespace warpgauge::baselines {

struct Context {
  Stream stream = nullptr;
  cublasContext* cublas = nullptr;  // Bound to `stream`.
  Workspace workspace;
  int64_t longest_sequence = 0;  // For baselines that loop over tokens on the host.
};

Status naive(const SoftmaxForward& args, const Context& context);
Status naive(const SoftmaxBackward& args, const Context& context);
Status with_cublas(const SoftmaxForward& args, const Context& context);
Status with_cublas(const SoftmaxBackward& args, const Context& context);
size_t cublas_workspace(const SoftmaxForward& args);
size_t cublas_workspace(const SoftmaxBackward& args);

Status naive(const TopkForward& args, const Context& context);
Status naive(const TopkBackward& args, const Context& context);
Status naive(const TopkRouting& args, const Context& context);
Status with_cub(const TopkForward& args, const Context& context);
Status with_cub(const TopkBackward& args, const Context& context);
Status with_cub(const TopkRouting& args, const Context& context);
size_t cub_workspace(const TopkForward& args);
inline size_t cub_workspace(const TopkBackward& /*args*/) { return 0; }
size_t cub_workspace(const TopkRouting& args);

Status naive(const RouterForward& args, const Context& context);
Status naive(const RouterBackward& args, const Context& context);
Status naive(const RouterBlocks& args, const Context& context);
inline size_t naive_workspace(const RouterBlocks& args) { return args.cols * sizeof(int32_t); }

Status naive(const SseForward& args, const Context& context);
Status naive(const SseBackward& args, const Context& context);
Status with_cublas(const SseForward& args, const Context& context);
Status with_cublas(const SseBackward& args, const Context& context);
size_t cublas_workspace(const SseForward& args);
size_t cublas_workspace(const SseBackward& args);

Status naive(const Rwkv7Forward& args, const Context& context);
Status naive(const Rwkv7Backward& args, const Context& context);
Status with_cublas(const Rwkv7Forward& args, const Context& context);
Status with_cublas(const Rwkv7Backward& args, const Context& context);
size_t naive_workspace(const Rwkv7Forward& args);
size_t cublas_workspace(const Rwkv7Forward& args, const Context& context);
size_t naive_workspace(const Rwkv7Backward& args);
size_t cublas_workspace(const Rwkv7Backward& args, const Context& context);

}  // namespace warpgauge::baselines
