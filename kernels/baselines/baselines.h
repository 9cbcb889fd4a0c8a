// The obvious kernels and the library versions that the tuned ones are timed against.
// They take the library's argument structs, already checked and with every stride set.
#pragma once

#include "warpgauge/softmax.h"

struct cublasContext;

namespace warpgauge::baselines {

struct Context {
  Stream stream = nullptr;
  cublasContext* cublas = nullptr;  // Bound to `stream`.
  Workspace workspace;
};

Status naive(const SoftmaxForward& args, const Context& context);
Status naive(const SoftmaxBackward& args, const Context& context);
Status with_cublas(const SoftmaxForward& args, const Context& context);
Status with_cublas(const SoftmaxBackward& args, const Context& context);
size_t cublas_workspace(const SoftmaxForward& args);
size_t cublas_workspace(const SoftmaxBackward& args);

}  // namespace warpgauge::baselines
