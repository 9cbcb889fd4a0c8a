// One problem for one operator: sizes, parameters, buffer layouts and where its inputs come from.
#pragma once

#include <functional>

#include "harness/model/oracle.h"
#include "harness/tensor/fill.h"
#include "harness/tensor/packed.h"

namespace warpgauge::harness {

struct Operator;
using Numbers = std::map<std::string, int64_t>;

struct TensorSpec {
  std::string name;
  Element type = Element::fp32;
  std::vector<std::string> axes;
  Shape shape;
  Fill fill;
  int64_t padding = 0;      // Unused elements after each line of a matrix.
  bool transposed = false;  // A matrix whose columns are the lines in memory.
  int64_t offset = 0;       // Elements between an aligned address and the tensor.
  std::string overwrites;   // The input whose buffer this output shares.
  int copies = 1;           // Buffers that must all receive this output.
  Shape strides;            // In elements, in place of `padding` and `transposed`.
  bool may_change = false;  // An input that a kernel is free to overwrite.
};

inline constexpr const char* kTransposedAdvice =
    "it fits with the axes of every tensor reversed, which is how MATLAB, Julia and Fortran save them; save permute(x, "
    "ndims(x):-1:1)";

struct Case {
  const Operator* op = nullptr;
  std::shared_ptr<const Operator> own_op;  // What `op` points to, where only the case shows which tensors there are.
  std::shared_ptr<Oracle> oracle;          // For an operator of a plug-in.
  std::string label;
  Element dtype = Element::fp32;
  Numbers axes;   // What a generated case was asked for.
  Numbers sizes;  // The signature's symbols.
  std::map<std::string, double> parameters;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::map<std::string, Packed> given;   // Inputs with fixed values, before any rounding. The others are generated.
  std::map<std::string, Packed> stored;  // A fixture's outputs.
  Allowances allow;
  std::string indivisible;  // An independent symbol of the operator along which this case cannot be cut.
  Shape leading;            // The axes that a fixture's first axis was flattened from.
  uint64_t seed = 0;
  bool from_file = false;
  bool is_swept = false;  // Nobody asked for these very sizes.
  bool is_timed = false;
  std::vector<std::string> notes;
  std::function<Case()> read_transposed;  // A fixture again, with the axes of each tensor reversed.

  // A name that the operator does not declare is a logic error. One that this case leaves out gives the fallback.
  int64_t size(const std::string& symbol) const { return sizes.at(symbol); }
  int64_t axis(const std::string& name, int64_t fallback = 0) const;
  bool has_axis(const std::string& name) const;
  double parameter(const std::string& name, double fallback) const;
  const TensorSpec* find_input(const std::string& name) const;
  TensorSpec& input(const std::string& name);
  TensorSpec& output(const std::string& name);

  // Adds a generated input with the type and shape that the signature gives it.
  TensorSpec& generate(const std::string& name, Fill fill = {});
  // Sets a symbol that follows from others, or refuses if the inputs gave it another value.
  void derive(const std::string& symbol, int64_t value, const std::string& reason);
  // Checks the case against its operator and adds the outputs.
  void complete();

  int64_t element_count() const;
  double footprint_bytes() const;
};

Case make_case(const Operator& op, const Numbers& axes, Element dtype, uint64_t seed, bool is_swept = false);
// With the defaults of the axes that are left out.
std::string case_label(const Operator& op, const Numbers& axes);
// The other way round. Refuses a label that names no case.
Numbers parse_label(const Operator& op, const std::string& label);

// Bytes of all inputs and outputs, each moved once.
double every_tensor_once(const Case& problem);

}  // namespace warpgauge::harness
