// One problem for one operator: sizes, parameters, buffer layouts and where its inputs come from.
#pragma once

#include "harness/tensor/fill.h"
#include "harness/tensor/tensor.h"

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
};

struct Case {
  const Operator* op = nullptr;
  std::string label;
  Element dtype = Element::fp32;
  Numbers axes;   // What a generated case was asked for.
  Numbers sizes;  // The signature's symbols.
  std::map<std::string, double> parameters;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  Tensors given;   // Inputs with fixed values. The others are generated.
  Tensors stored;  // A fixture's outputs.
  Shape leading;   // The axes that a fixture's first axis was flattened from.
  uint64_t seed = 0;
  bool from_file = false;
  std::vector<std::string> notes;

  int64_t size(const std::string& symbol) const { return sizes.at(symbol); }
  int64_t axis(const std::string& name, int64_t fallback = 0) const;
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

Case make_case(const Operator& op, const Numbers& axes, Element dtype, uint64_t seed);
std::string case_label(const Operator& op, const Numbers& axes);

// Bytes of all inputs and outputs, each moved once.
double every_tensor_once(const Case& problem);

}  // namespace warpgauge::harness
