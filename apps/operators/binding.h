// What the families' GPU bindings share.
#pragma once

#include "baselines/baselines.h"
#include "harness/base/errors.h"
#include "harness/device/cuda_handles.h"
#include "harness/model/operator.h"
#include "operators/tensors.h"

namespace warpgauge::operators {

using namespace harness;  // NOLINT(google-build-using-namespace): these files are written in the harness's vocabulary.

inline DType dtype_of(Element type) {
  if (type == Element::bf16) return DType::bf16;
  return type == Element::fp16 ? DType::fp16 : DType::fp32;
}

// Gives a field the call's tensor of that name, if it has one.
struct TensorsOf {
  const Call& call;

  template <class T>
  const TensorsOf& operator()(const char* name, const T*& field) const {
    if (call.inputs.contains(name)) field = reinterpret_cast<const T*>(call.inputs.at(name).data);
    return *this;
  }
  template <class T>
  const TensorsOf& operator()(const char* name, T*& field) const {
    if (call.outputs.contains(name)) field = reinterpret_cast<T*>(call.outputs.at(name).front().data);
    return *this;
  }
};

template <class Arguments>
Arguments with_tensors(const Call& call, Arguments args) {
  visit_tensors(args, TensorsOf{call});
  return args;
}

// For sizes that the operator's check has bounded.
inline int int_size(const Case& problem, const std::string& symbol) { return static_cast<int>(problem.size(symbol)); }

inline Stream stream_of(const Call& call) { return static_cast<Stream>(call.stream); }
inline Workspace workspace_of(const Call& call) { return {call.workspace, call.workspace_bytes}; }

// Returns the kernel's name, or throws what the status stands for.
inline std::string kernel_of(Status status) {
  if (status.code == Status::Code::unsupported) throw Declined(status.detail);
  if (!status.ok()) throw std::runtime_error(status.detail);
  return status.detail;
}

// A call with sizes and no tensors, for workspace queries.
inline Call sizes_only(const Case& problem) { return {.problem = &problem}; }

inline std::vector<std::string> list_variants(const char* (*variant)(int)) {
  std::vector<std::string> names;
  while (const char* name = variant(static_cast<int>(names.size()))) names.emplace_back(name);
  return names;
}

// `arguments` turns a call into the library's argument struct.
template <class Arguments>
Implementation& bind_naive(Operator& op, Arguments arguments) {
  return op.implementation("naive").runs([=](const Call& call) {
    return kernel_of(baselines::naive(arguments(call), {stream_of(call), nullptr, workspace_of(call)}));
  });
}

template <class Arguments>
Implementation& bind_cublas(Operator& op, Arguments arguments) {
  Implementation& cublas = op.implementation("cublas");
  cublas.workspace = [=](const Case& problem) { return baselines::cublas_workspace(arguments(sizes_only(problem))); };
  return cublas.runs([=](const Call& call) {
    return kernel_of(baselines::with_cublas(arguments(call), {stream_of(call), cublas_handle(), workspace_of(call)}));
  });
}

template <class Arguments, class Function>
void bind_all(Operator& op, Arguments arguments, Function tuned, const char* (*variant)(int)) {
  op.implementation("tuned")
      .runs([=](const Call& call) { return kernel_of(tuned(arguments(call), stream_of(call))); })
      .variants = list_variants(variant);
  bind_naive(op, arguments);
  bind_cublas(op, arguments);
}

inline int64_t row_stride(const Call& call, const std::string& input) {
  return call.in(input) != nullptr ? call.inputs.at(input).strides[0] : 0;
}
inline int64_t output_stride(const Call& call, const std::string& output) {
  return call.out(output) != nullptr ? call.outputs.at(output).front().strides[0] : 0;
}

}  // namespace warpgauge::operators
