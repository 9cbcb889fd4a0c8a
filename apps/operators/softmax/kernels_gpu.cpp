#include "operators/binding.h"
#include "operators/operators.h"

namespace warpgauge::operators {
namespace {

SoftmaxForward forward_arguments(const Call& call) {
  return with_tensors(call, SoftmaxForward{.dtype = dtype_of(call.problem->dtype),
                                           .rows = call.problem->size("rows"),
                                           .cols = call.problem->size("cols"),
                                           .x_stride = row_stride(call, "x"),
                                           .y_stride = output_stride(call, "y"),
                                           .variant = call.variant});
}

SoftmaxBackward backward_arguments(const Call& call) {
  return with_tensors(call, SoftmaxBackward{.dtype = dtype_of(call.problem->dtype),
                                            .rows = call.problem->size("rows"),
                                            .cols = call.problem->size("cols"),
                                            .y_stride = row_stride(call, "y"),
                                            .dy_stride = row_stride(call, "dy"),
                                            .dx_stride = output_stride(call, "dx"),
                                            .variant = call.variant});
}

}  // namespace

void bind_softmax_kernels(Operators& operators) {
  bind_all(find_operator(operators, "softmax_fwd"), forward_arguments, softmax_forward, softmax_variant);
  bind_all(find_operator(operators, "softmax_bwd"), backward_arguments, softmax_backward, softmax_variant);
}

}  // namespace warpgauge::operators
