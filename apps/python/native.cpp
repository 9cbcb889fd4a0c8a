// The kernel library for Python. Only the addresses of tensors are taken, so one build serves every PyTorch version.
#include <nanobind/nanobind.h>

#include <algorithm>
#include <deque>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "operators/tensors.h"
#include "warpgauge/device.h"

namespace nb = nanobind;

namespace warpgauge {
namespace {

template <class Pointer>
Pointer address(uintptr_t value) {
  return reinterpret_cast<Pointer>(value);  // NOLINT(performance-no-int-to-ptr)
}

// Making a string for each lookup would take longer than all the rest. `name` is a literal.
PyObject* interned(const char* name) {
  static std::unordered_map<const char*, PyObject*> strings;
  PyObject*& string = strings[name];
  if (string == nullptr) string = PyUnicode_InternFromString(name);
  return string;
}

uintptr_t data_of(nb::handle tensor) { return nb::cast<uintptr_t>(tensor.attr(nb::handle(interned("data_ptr")))()); }

// Reads a keyword argument as whatever type the field that it initialises has.
struct Field {
  nb::handle value;

  template <class T>
  operator T() const {
    if constexpr (std::is_pointer_v<T>) {
      return value.is_none() ? nullptr : address<T>(data_of(value));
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
  explicit Fields(const nb::dict& given) : given_(given) { read_.reserve(given.size()); }

  Field operator[](const char* name) {
    PyObject* value = PyDict_GetItem(given_.ptr(), interned(name));
    if (value == nullptr) throw nb::type_error((std::string("missing keyword ") + name).c_str());
    read_.emplace_back(name);
    return {value};
  }
  template <class T>
  Fields& operator()(const char* name, T*& tensor) {
    tensor = (*this)[name];
    return *this;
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
  const nb::dict& given_;
  std::vector<std::string_view> read_;
};

void check(Status status) {
  if (status.code == Status::Code::cuda_error) throw std::runtime_error(status.detail);
  if (!status.ok()) throw std::invalid_argument(status.detail);
}

SoftmaxForward read_softmax_forward(Fields& f) {
  return {.dtype = f["dtype"], .rows = f["rows"], .cols = f["cols"], .x_stride = f["x_stride"]};
}

SoftmaxBackward read_softmax_backward(Fields& f) {
  return {.dtype = f["dtype"],
          .rows = f["rows"],
          .cols = f["cols"],
          .y_stride = f["y_stride"],
          .dy_stride = f["dy_stride"]};
}

template <class Arguments>
Arguments read_topk(Fields& f) {
  return {.dtype = f["dtype"],
          .rows = f["rows"],
          .cols = f["cols"],
          .k = f["k"],
          .apply_softmax = f["apply_softmax"],
          .x_stride = f["x_stride"],
          .n_rows = f.valid_rows()};
}

TopkRouting read_topk_routing(Fields& f) { return {.count = f["count"], .cols = f["cols"]}; }

RouterGate read_gate(Fields& f) {
  return {.dtype = f["dtype"],
          .rows = f["rows"],
          .cols = f["cols"],
          .k = f["k"],
          .score = f["score"],
          .renormalize = f["renormalize"],
          .scale = f["scale"],
          .x_stride = f["x_stride"],
          .n_rows = f.valid_rows()};
}

RouterForward read_router_forward(Fields& f) {
  return {.gate = read_gate(f), .groups = f["groups"], .groups_kept = f["groups_kept"]};
}

RouterBackward read_router_backward(Fields& f) { return {.gate = read_gate(f), .unbiased = f["unbiased"]}; }

RouterBlocks read_router_blocks(Fields& f) { return {.count = f["count"], .cols = f["cols"], .block = f["block"]}; }

SseShape read_sse_shape(Fields& f) {
  return {.dtype = f["dtype"],
          .fp32_router = f["fp32_router"],
          .tokens = f["tokens"],
          .heads = f["heads"],
          .key_dim = f["key_dim"],
          .value_dim = f["value_dim"],
          .partitions = f["partitions"],
          .g_like_v = f["g_like_v"]};
}

SseForward read_sse_forward(Fields& f) {
  return {.shape = read_sse_shape(f), .num_writer = f["num_writer"], .num_reader = f["num_reader"]};
}

SseBackward read_sse_backward(Fields& f) { return {.shape = read_sse_shape(f)}; }

Rwkv7Inputs read_rwkv7_inputs(Fields& f) {
  return {.dtype = f["dtype"],
          .fp32_w = f["fp32_w"],
          .sequences = f["sequences"],
          .tokens = f["tokens"],
          .heads = f["heads"],
          .key_dim = f["key_dim"],
          .value_dim = f["value_dim"],
          .scale = f["scale"],
          .reverse = f["reverse"],
          .algorithm = f["algorithm"]};
}

Rwkv7Forward read_rwkv7_forward(Fields& f) {
  return {.in = read_rwkv7_inputs(f),
          .checkpoints = {f["checkpoints"], f["checkpoint_bytes"]},
          .pool = {
              .states = f["pool"], .dtype = f["pool_dtype"], .entries = f["pool_entries"], .stride = f["pool_stride"]}};
}

Rwkv7Backward read_rwkv7_backward(Fields& f) {
  return {.in = read_rwkv7_inputs(f), .checkpoints = {f["checkpoints"], f["checkpoint_bytes"]}};
}

// NAME(stream, fields)
template <class Arguments>
void define(nb::module_& module, const char* name, Arguments (*read)(Fields&),
            Status (*call)(const Arguments&, Stream)) {
  module.def(name, [=](uintptr_t stream, const nb::dict& given) {
    Fields fields(given);
    Arguments arguments = read(fields);
    visit_tensors(arguments, fields);
    fields.require_all_read();
    check(call(arguments, address<Stream>(stream)));
  });
}

// The same, with a field `workspace` that makes a tensor of so many bytes. It is called only if some are needed.
template <class Arguments>
void define(nb::module_& module, const char* name, Arguments (*read)(Fields&),
            Status (*call)(const Arguments&, Workspace, Stream), size_t (*workspace_bytes)(const Arguments&)) {
  module.def(name, [=](uintptr_t stream, const nb::dict& given) {
    Fields fields(given);
    Arguments arguments = read(fields);
    visit_tensors(arguments, fields);
    const nb::handle allocate = fields["workspace"].value;
    fields.require_all_read();
    const size_t bytes = workspace_bytes(arguments);
    const nb::object scratch = bytes > 0 ? allocate(bytes) : nb::none();
    check(call(arguments, {Field{scratch}, bytes}, address<Stream>(stream)));
  });
}

void define_functions(nb::module_& module) {
  module.attr("device_type") = "cuda";
  static std::deque<BatchInvariance> invariances;
  module.def("enter_batch_invariance", [] { invariances.emplace_back(); });
  module.def("leave_batch_invariance", [] { invariances.pop_back(); });
  define(module, "softmax_forward", read_softmax_forward, softmax_forward);
  define(module, "softmax_backward", read_softmax_backward, softmax_backward);
  define(module, "topk_forward", read_topk<TopkForward>, topk_forward);
  define(module, "topk_backward", read_topk<TopkBackward>, topk_backward);
  define(module, "topk_routing", read_topk_routing, topk_routing, topk_routing_workspace);
  define(module, "router_forward", read_router_forward, router_forward);
  define(module, "router_backward", read_router_backward, router_backward);
  define(module, "router_blocks", read_router_blocks, router_blocks, router_blocks_workspace);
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
  module.def("rwkv7_checkpoint_bytes", [](int dtype, int keys, int values, int algorithm, int64_t tokens) {
    return rwkv7_checkpoint_bytes({.dtype = static_cast<DType>(dtype),
                                   .sequences = 1,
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
