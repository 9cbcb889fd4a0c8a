// The kernel library for Python. Tensors cross as addresses, so one build serves every PyTorch version.
#include <nanobind/nanobind.h>

#include <stdexcept>

#include "warpgauge/rwkv7.h"
#include "warpgauge/softmax.h"
#include "warpgauge/sse.h"
#include "warpgauge/topk.h"

namespace nb = nanobind;

namespace warpgauge {
namespace {

// Reads a keyword argument as whatever type the field that it initialises has.
struct Field {
  nb::handle value;

  template <class T>
  operator T() const {
    if constexpr (std::is_pointer_v<T>) {
      return value.is_none() ? nullptr
                             : reinterpret_cast<T>(nb::cast<uintptr_t>(value));  // NOLINT(performance-no-int-to-ptr)
    } else if constexpr (std::is_enum_v<T>) {
      return static_cast<T>(nb::cast<int>(value));
    } else {
      return nb::cast<T>(value);
    }
  }
};

struct Fields {
  const nb::kwargs& given;

  Field operator[](const char* name) const {
    return {given.contains(name) ? nb::handle(given[name]) : nb::handle(Py_None)};
  }
  Workspace workspace() const { return {(*this)["workspace"], (*this)["workspace_bytes"]}; }
  ValidRows valid_rows() const { return {(*this)["n_rows"], (*this)["n_rows_on_device"]}; }
};

void check(Status status) {
  if (status.code == Status::Code::cuda_error) throw std::runtime_error(status.detail);
  if (!status.ok()) throw std::invalid_argument(status.detail);
}

SseShape sse_shape(const Fields& f) {
  return {f["dtype"], f["fp32_router"], f["tokens"], f["heads"], f["key_dim"], f["value_dim"], f["partitions"]};
}

TopkRouting routing(const Fields& f) {
  return {f["count"], f["cols"], f["y_indx"], f["col_sum"], f["col_sorted_indx"], f["row_sorted_indx"]};
}

Rwkv7Inputs rwkv7_inputs(const Fields& f) {
  return {f["dtype"],      f["fp32_w"],    f["sequences"], f["tokens"], f["heads"],
          f["key_dim"],    f["value_dim"], f["r"],         f["w"],      f["k"],
          f["v"],          f["kk"],        f["a"],         f["b"],      f["initial_state"],
          f["cu_seqlens"], f["scale"],     f["reverse"]};
}

void define_functions(nb::module_& module) {
  const auto define = [&](const char* name, Status (*call)(const Fields&)) {
    module.def(name, [call](const nb::kwargs& given) { check(call({given})); });
  };
  define("softmax_forward", [](const Fields& f) {
    return softmax_forward({f["dtype"], f["rows"], f["cols"], f["x"], f["y"], f["x_stride"]}, f["stream"]);
  });
  define("softmax_backward", [](const Fields& f) {
    return softmax_backward({f["dtype"], f["rows"], f["cols"], f["y"], f["dy"], f["dx"], f["y_stride"], f["dy_stride"]},
                            f["stream"]);
  });
  define("topk_forward", [](const Fields& f) {
    return topk_forward({f["dtype"],
                         f["rows"],
                         f["cols"],
                         f["k"],
                         f["apply_softmax"],
                         f["x"],
                         {f["y_vals"], f["y_indx"], f["bitmatrix"]},
                         f["x_stride"],
                         f["given_indices"],
                         f.valid_rows()},
                        f["stream"]);
  });
  define("topk_backward", [](const Fields& f) {
    return topk_backward({f["dtype"], f["rows"], f["cols"], f["k"], f["apply_softmax"], f["x"], f["y_indx"],
                          f["dy_vals"], f["dx"], f["x_stride"], f.valid_rows()},
                         f["stream"]);
  });
  define("topk_routing", [](const Fields& f) { return topk_routing(routing(f), f.workspace(), f["stream"]); });
  define("sse_forward", [](const Fields& f) {
    return sse_forward({sse_shape(f), f["num_writer"], f["num_reader"], f["q"], f["k"], f["v"], f["g"], f["e"],
                        f["q_out"], f["k_out"], f["v_out"], f["g_out"], f["e_out"], f["mask_w"], f["mask_r"]},
                       f["stream"]);
  });
  define("sse_backward", [](const Fields& f) {
    return sse_backward({sse_shape(f), f["q"], f["k"], f["e_out"], f["mask_w"], f["mask_r"], f["dq_out"], f["dk_out"],
                         f["dv_out"], f["dg_out"], f["de_out"], f["dq"], f["dk"], f["dv"], f["dg"], f["de"]},
                        f["stream"]);
  });
  define("rwkv7_forward", [](const Fields& f) {
    return rwkv7_forward({rwkv7_inputs(f), f["o"], f["final_state"]}, f["stream"]);
  });
  define("rwkv7_backward", [](const Fields& f) {
    return rwkv7_backward({rwkv7_inputs(f), f["d_o"], f["dfinal_state"], f["dr"], f["dw"], f["dk"], f["dv"], f["dkk"],
                           f["da"], f["db"], f["dinitial_state"]},
                          f.workspace(), f["stream"]);
  });
  module.def("topk_routing_workspace",
             [](const nb::kwargs& given) { return topk_routing_workspace(routing({given})); });
  module.def("rwkv7_backward_workspace",
             [](const nb::kwargs& given) { return rwkv7_backward_workspace({rwkv7_inputs({given})}); });
}

}  // namespace
}  // namespace warpgauge

NB_MODULE(_native, module) { warpgauge::define_functions(module); }
