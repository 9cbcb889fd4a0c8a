#include "operators/binding.h"
#include "operators/operators.h"

namespace warpgauge::operators {
namespace {

SoftmaxForward forward_arguments(const Call& call) {
  return {dtype_of(call.problem->dtype),
          call.problem->size("rows"),
          call.problem->size("cols"),
          call.in("x"),
          call.out("y"),
          row_stride(call, "x"),
          output_stride(call, "y"),
          call.variant};
}

SoftmaxBackward backward_arguments(const Call& call) {
  return {dtype_of(call.problem->dtype),
          call.problem->size("rows"),
          call.problem->size("cols"),
          call.in("y"),
          call.in("dy"),
          call.out("dx"),
          row_stride(call, "y"),
          row_stride(call, "dy"),
          output_stride(call, "dx"),
          call.variant};
}

}  // namespace

void bind_softmax_kernels(Operators& operators) {
  bind_all(find_operator(operators, "softmax_fwd"), forward_arguments, softmax_forward, softmax_variant);
  bind_all(find_operator(operators, "softmax_bwd"), backward_arguments, softmax_backward, softmax_variant);
}

}  // namespace warpgauge::operators
