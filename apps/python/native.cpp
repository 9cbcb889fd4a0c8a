// The kernel library for Python. Tensors cross as addresses, so one build serves every PyTorch version.
#include <nanobind/nanobind.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "warpgauge/rwkv7.h"
#include "warpgauge/softmax.h"
#include "warpgauge/sse.h"
#include "warpgauge/topk.h"

namespace nb = nanobind;

namespace warpgauge {
namespace {

template <class Pointer>
Pointer address(uintptr_t value) {
  return reinterpret_cast<Pointer>(value);  // NOLINT(performance-no-int-to-ptr)
}

// Reads a keyword argument as whatever type the field that it initialises has.
struct Field {
  nb::handle value;

  template <class T>
  operator T() const {
    if constexpr (std::is_pointer_v<T>) {
      return value.is_none() ? nullptr : address<T>(nb::cast<uintptr_t>(value));
    } else if constexpr (std::is_enum_v<T>) {
      return static_cast<T>(nb::cast<int>(value));
    } else {
      return nb::cast<T>(value);
    }
  }
};

// Every keyword must be given, if only as None, and none may be left over.
class Fields {
 public:
  explicit Fields(const nb::kwargs& given) : given_(given) {}

  Field operator[](const char* name) {
    PyObject* value = PyDict_GetItemString(given_.ptr(), name);
    if (value == nullptr) throw nb::type_error((std::string("missing keyword ") + name).c_str());
    read_.emplace_back(name);
    return {value};
  }
  ValidRows valid_rows() { return {(*this)["n_rows"], (*this)["n_rows_on_device"]}; }

  void require_all_read() const {
    if (read_.size() == given_.size()) return;
    for (const auto& [key, value] : given_) {
      const std::string name = nb::str(key).c_str();
      if (std::ranges::count(read_, name) == 0) throw nb::type_error(("unknown keyword " + name).c_str());
    }
  }

 private:
  const nb::kwargs& given_;
  std::vector<std::string_view> read_;
};

void check(Status status) {
  if (status.code == Status::Code::cuda_error) throw std::runtime_error(status.detail);
  if (!status.ok()) throw std::invalid_argument(status.detail);
}

SoftmaxForward read_softmax_forward(Fields& f) {
  return {f["dtype"], f["rows"], f["cols"], f["x"], f["y"], f["x_stride"]};
}

SoftmaxBackward read_softmax_backward(Fields& f) {
  return {f["dtype"], f["rows"], f["cols"], f["y"], f["dy"], f["dx"], f["y_stride"], f["dy_stride"]};
}

TopkForward read_topk_forward(Fields& f) {
  return {f["dtype"],
          f["rows"],
          f["cols"],
          f["k"],
          f["apply_softmax"],
          f["x"],
          {f["y_vals"], f["y_indx"], f["bitmatrix"]},
          f["x_stride"],
          f["given_indices"],
          f.valid_rows()};
}

TopkBackward read_topk_backward(Fields& f) {
  return {f["dtype"],  f["rows"],    f["cols"], f["k"],        f["apply_softmax"], f["x"],
          f["y_indx"], f["dy_vals"], f["dx"],   f["x_stride"], f.valid_rows()};
}

TopkRouting read_topk_routing(Fields& f) {
  return {f["count"], f["cols"], f["y_indx"], f["col_sum"], f["col_sorted_indx"], f["row_sorted_indx"]};
}

SseShape read_sse_shape(Fields& f) {
  return {f["dtype"], f["fp32_router"], f["tokens"], f["heads"], f["key_dim"], f["value_dim"], f["partitions"]};
}

SseForward read_sse_forward(Fields& f) {
  return {read_sse_shape(f), f["num_writer"], f["num_reader"], f["q"],     f["k"],     f["v"],      f["g"],     f["e"],
          f["q_out"],        f["k_out"],      f["v_out"],      f["g_out"], f["e_out"], f["mask_w"], f["mask_r"]};
}

SseBackward read_sse_backward(Fields& f) {
  return {read_sse_shape(f), f["q"],      f["k"],      f["e_out"], f["mask_w"], f["mask_r"], f["dq_out"], f["dk_out"],
          f["dv_out"],       f["dg_out"], f["de_out"], f["dq"],    f["dk"],     f["dv"],     f["dg"],     f["de"]};
}

Rwkv7Inputs read_rwkv7_inputs(Fields& f) {
  return {f["dtype"],      f["fp32_w"],    f["sequences"], f["tokens"],   f["heads"],
          f["key_dim"],    f["value_dim"], f["r"],         f["w"],        f["k"],
          f["v"],          f["kk"],        f["a"],         f["b"],        f["initial_state"],
          f["cu_seqlens"], f["scale"],     f["reverse"],   f["algorithm"]};
}

Rwkv7Forward read_rwkv7_forward(Fields& f) {
  return {read_rwkv7_inputs(f),
          f["o"],
          f["final_state"],
          {f["checkpoints"], f["checkpoint_bytes"]},
          nullptr,
          {},
          {f["pool"], f["pool_dtype"], f["pool_entries"], f["slots"]}};
}

Rwkv7Backward read_rwkv7_backward(Fields& f) {
  return {read_rwkv7_inputs(f),
          f["d_o"],
          f["dfinal_state"],
          f["dr"],
          f["dw"],
          f["dk"],
          f["dv"],
          f["dkk"],
          f["da"],
          f["db"],
          f["dinitial_state"],
          {f["checkpoints"], f["checkpoint_bytes"]}};
}

template <class Arguments>
Arguments read_all(Arguments (*read)(Fields&), const nb::kwargs& given) {
  Fields fields(given);
  const Arguments arguments = read(fields);
  fields.require_all_read();
  return arguments;
}

// NAME(stream, **fields)
template <class Arguments>
void define(nb::module_& module, const char* name, Arguments (*read)(Fields&),
            Status (*call)(const Arguments&, Stream)) {
  module.def(name, [=](uintptr_t stream, const nb::kwargs& given) {
    check(call(read_all(read, given), address<Stream>(stream)));
  });
}

// NAME(workspace, workspace_bytes, stream, **fields) and NAME_workspace(**fields)
template <class Arguments>
void define(nb::module_& module, const std::string& name, Arguments (*read)(Fields&),
            Status (*call)(const Arguments&, Workspace, Stream), size_t (*workspace_bytes)(const Arguments&)) {
  module.def(name.c_str(), [=](uintptr_t workspace, size_t bytes, uintptr_t stream, const nb::kwargs& given) {
    check(call(read_all(read, given), {address<void*>(workspace), bytes}, address<Stream>(stream)));
  });
  module.def((name + "_workspace").c_str(),
             [=](const nb::kwargs& given) { return workspace_bytes(read_all(read, given)); });
}

void define_functions(nb::module_& module) {
  define(module, "softmax_forward", read_softmax_forward, softmax_forward);
  define(module, "softmax_backward", read_softmax_backward, softmax_backward);
  define(module, "topk_forward", read_topk_forward, topk_forward);
  define(module, "topk_backward", read_topk_backward, topk_backward);
  define(module, "topk_routing", read_topk_routing, topk_routing, topk_routing_workspace);
  define(module, "sse_forward", read_sse_forward, sse_forward);
  define(module, "sse_backward", read_sse_backward, sse_backward);
  define<Rwkv7Forward>(
      module, "rwkv7_forward", read_rwkv7_forward,
      [](const Rwkv7Forward& args, Workspace workspace, Stream stream) {
        Rwkv7Forward with_workspace = args;
        with_workspace.workspace = workspace;
        return rwkv7_forward(with_workspace, stream);
      },
      [](const Rwkv7Forward& args) { return rwkv7_forward_workspace(args.in); });
  module.def("rwkv7_checkpoint_bytes",
             [](int dtype, int keys, int values, int algorithm, int64_t sequences, int64_t tokens) {
               return rwkv7_checkpoint_bytes({.dtype = static_cast<DType>(dtype),
                                              .sequences = sequences,
                                              .tokens = tokens,
                                              .heads = 1,
                                              .key_dim = keys,
                                              .value_dim = values,
                                              .algorithm = static_cast<Rwkv7Algorithm>(algorithm)});
             });
  define(module, "rwkv7_backward", read_rwkv7_backward, rwkv7_backward, rwkv7_backward_workspace);
}

}  // namespace
}  // namespace warpgauge

NB_MODULE(_native, module) { warpgauge::define_functions(module); }
