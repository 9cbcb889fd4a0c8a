// What an operator declares. Every verb works from this alone.
#pragma once

#include <algorithm>
#include <functional>
#include <random>

#include "harness/model/case.h"
#include "harness/model/expectation.h"
#include "harness/model/implementation.h"
#include "harness/model/part.h"

namespace warpgauge::harness {

// A tensor of the signature. Its type is the case's dtype unless a field says otherwise.
struct Slot {
  std::string name;
  std::vector<std::string> axes;
  std::optional<Element> type;
  bool optional = false;
  bool may_be_fp32 = false;
  bool has_own_type = false;                    // Any floating type, whatever the others have.
  std::string type_of;                          // An output with the type of this input.
  std::function<Element(const Case&)> type_in;  // Where the sizes or axes can call for another integer type.
};

struct Parameter {
  enum class Kind { integer, flag, real, choice };
  std::string name;
  Kind kind = Kind::integer;
  bool required = false;
  std::vector<std::string> choices;  // Names for the values 0, 1, ...
};

// A knob of generated cases, and a flag of the command line. Without a default it is optional.
struct Axis {
  std::string name;
  std::string help;
  std::optional<int64_t> fallback;
  std::vector<std::string> choices;  // Names for the values 0, 1, ...
  bool is_real = false;              // Its values are the bits of doubles.

  std::string text(int64_t value) const;
  int64_t parse(const std::string& text, const std::string& op) const;
};

struct Point {
  Numbers axes;
  Element dtype = Element::bf16;

  bool operator==(const Point&) const = default;
};

// Draws for sweeps. Unlike the standard distributions it gives the same cases with every compiler.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  int64_t pick(const std::vector<int64_t>& values) { return values[engine_() % values.size()]; }
  // With each doubling as likely as any other.
  int64_t on_log_scale(int64_t low, int64_t high) {
    const double share = unit_interval(engine_());
    const double ratio = static_cast<double>(high + 1) / static_cast<double>(low);
    return std::min(high, static_cast<int64_t>(static_cast<double>(low) * std::pow(ratio, share)));
  }
  // How many items of so many bytes make 256 MiB to 1 GiB: far more than any cache holds, yet quick to check.
  int64_t count_for_traffic(int64_t item_bytes) { return on_log_scale(256 << 20, 1 << 30) / item_bytes + 1; }
  Element dtype() { return kCaseTypes[between(0, std::ssize(kCaseTypes) - 1)]; }
  // Sets an optional axis in one case out of `odds`.
  void sometimes(Point& point, int odds, const std::string& axis, int64_t value = 1) {
    if (between(1, odds) == 1) point.axes[axis] = value;
  }

 private:
  std::mt19937_64 engine_;
};

struct Operator {
  std::string name;
  std::string family;
  std::string summary;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Parameter> parameters;
  std::vector<Axis> axes;
  // Symbols along which the work splits into separate problems. Large cases are cut into parts along them.
  std::vector<std::string> independent;
  bool flattens_leading_axes = false;
  Allowances choices;  // Those of `ties` and `order` that make a difference to it.
  // cuBLAS cannot do the operator, so `vs_cublas` is against a cuBLAS copy of as many bytes.
  bool compare_with_copy = false;
  std::string declared_at;  // FILE:LINE, for an operator of a plug-in.
  // Its tensors are whatever its example returns, so only a case knows them: see Case::own_op.
  bool has_example = false;
  bool example_takes_dtype = false;
  bool is_problem = false;   // Read from a problem file.
  bool owns_offset = false;  // Its axis of that name is not the one that moves pointers.
  // Counts that are only inferred may be beaten by a right kernel.
  bool declares_bytes = true, declares_flops = true;

  // Turns axes into sizes, parameters and generated inputs.
  std::function<void(Case&)> describe;
  // Refuses bad values and derives the symbols that outputs need.
  std::function<void(Case&)> check = [](Case&) {};
  // Sets buffer layouts once the outputs exist.
  std::function<void(Case&)> arrange = [](Case&) {};
  // Adapts the parameters of a part that starts at `origin`.
  std::function<void(Case&, const Numbers& origin)> narrow = [](Case&, const Numbers&) {};
  // Outputs that may rightly differ, in rounding or by an allowed choice, and then decide what the others must be.
  std::function<std::vector<std::string>(const Case&)> deciding_outputs = [](const Case&) {
    return std::vector<std::string>();
  };
  // Continues from those deciding outputs that were observed. A case with an oracle needs none.
  std::function<Expectations(const Part&, const Tensors& observed)> reference;
  std::function<double(const Case&)> bytes = every_tensor_once;
  std::function<double(const Case&)> flops;
  std::vector<Point> standard_cases;
  std::vector<Point> checked_cases;  // What validate runs, if not the standard cases.
  std::function<Point()> shrunk;     // A problem at sizes that are quick to check.
  std::function<std::vector<Point>(Random&)> sweep;
  // Draws a shape that users might really have, large enough for its time to mean something.
  std::function<Point(Random&)> realistic;
  std::vector<Implementation> implementations;

  // The type of all its cases, unless --dtype chooses it.
  std::optional<Element> fixed_type() const { return has_example ? std::nullopt : inputs.front().type; }
  bool takes_dtype() const { return has_example ? example_takes_dtype : !fixed_type(); }

  // Lists GPU implementations by name, so that a build without CUDA can report them as skipped. The first is the
  // product, and the others are there to be compared with it.
  void declare_kernels(const std::vector<std::string>& names);
  Implementation& implementation(const std::string& wanted);

  template <class Item>
  static bool declares(const std::vector<Item>& items, const std::string& wanted) {
    return std::ranges::count(items, wanted, &Item::name) > 0;
  }
  template <class Item>
  void require_declared(const std::vector<Item>& items, const char* kind, const std::string& wanted) const {
    if (!declares(items, wanted)) throw std::logic_error(name + " declares no " + kind + " named " + wanted);
  }
};

using Operators = std::vector<Operator>;

Operator& find_operator(Operators& operators, const std::string& name);
const Operator& find_operator(const Operators& operators, const std::string& name);
// Names may be operators or families. No names select everything.
std::vector<const Operator*> select_operators(const Operators& operators, const std::vector<std::string>& names);
// Adds what all operators share: the `offset` axis and the `reference` implementation.
void add_operator(Operators& operators, Operator op);
// Writes the reference's answer to inputs in host memory.
void solve(const Case& problem, const Views& inputs, const Views& outputs);

}  // namespace warpgauge::harness
