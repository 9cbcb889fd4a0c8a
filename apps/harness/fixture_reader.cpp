#include <fmt/ranges.h>

#include <algorithm>

#include "harness/errors.h"
#include "harness/files.h"
#include "harness/fixture.h"
#include "harness/hdf5_file.h"
#include "harness/text.h"

namespace warpgauge::harness {
namespace {

// The datasets of one group that have not been used yet.
struct Group {
  hdf5::Handle handle;
  std::vector<std::string> unused = hdf5::children(handle);

  bool take(const std::string& name) { return std::erase(unused, name) > 0; }
};

double parse_parameter(const Parameter& parameter, const std::string& text) {
  const std::string word = normalised_name(text);
  if (parameter.kind == Parameter::Kind::flag && (word == "true" || word == "false")) return word == "true" ? 1 : 0;
  const std::optional<double> value = parse_number(text);
  if (parameter.kind == Parameter::Kind::flag && value != 0 && value != 1)
    refuse("{} must be true or false, not '{}'", parameter.name, text);
  if (!value || !std::isfinite(*value)) refuse("{} must be a number, not '{}'", parameter.name, text);
  if (parameter.kind == Parameter::Kind::integer && (*value != std::floor(*value) || std::abs(*value) > 0x1p53)) {
    refuse("{} must be a whole number below 2^53, not {}", parameter.name, text);
  }
  return *value;
}

class Reader {
 public:
  Reader(const std::filesystem::path& path, const FixtureHints& hints) : hints_(hints), root_{hdf5::open_file(path)} {
    problem_.label = path.string();
    problem_.from_file = true;
    if (root_.take("inputs")) inputs_.emplace(Group{hdf5::open_child(root_.handle, "inputs")});
    if (root_.take("outputs")) outputs_.emplace(Group{hdf5::open_child(root_.handle, "outputs")});
  }

  Case read(const Operators& operators) {
    read_header(operators);
    read_inputs();
    problem_.complete();
    require_checking_memory(problem_.element_count(), "the case");
    read_outputs();
    note_unused(root_, "/");
    if (inputs_) note_unused(*inputs_, "/inputs/");
    if (outputs_) note_unused(*outputs_, "/outputs/");
    return std::move(problem_);
  }

 private:
  std::optional<std::string> setting(const std::string& name) {
    if (auto text = hdf5::attribute_text(root_.handle, name)) return text;
    if (root_.take(name)) return hdf5::Dataset(root_.handle, name).text();
    if (inputs_ && inputs_->take(name)) return hdf5::Dataset(inputs_->handle, name).text();
    return std::nullopt;
  }

  void read_header(const Operators& operators) {
    const double version = parse_parameter({"format_version"}, setting("format_version").value_or("1"));
    if (version > kFixtureFormatVersion)
      refuse("format_version {} is newer than this program reads ({}); update warpgauge", version,
             kFixtureFormatVersion);
    if (version < 1) refuse("format_version {} does not exist", version);
    root_.take("source");
    const std::string name = setting("op").value_or(hints_.op);
    if (trimmed(name).empty()) refuse("it has no op attribute; pass --op");
    problem_.op = &find_operator(operators, name);
    for (const Parameter& parameter : problem_.op->parameters) {
      const std::optional<std::string> text = setting(parameter.name);
      const bool unset = !text || normalised_name(*text) == "none";
      if (unset && parameter.required)
        refuse("{} needs the parameter {}, which is missing", problem_.op->name, parameter.name);
      if (!unset) problem_.parameters[parameter.name] = parse_parameter(parameter, *text);
    }
  }

  Shape working_shape(const Shape& shape) const {
    if (!problem_.op->flattens_leading_axes || shape.empty()) return shape;
    return {count_of(Shape(shape.begin(), shape.end() - 1)), shape.back()};
  }

  void bind_sizes(const TensorSpec& spec) {
    if (spec.shape.size() != spec.axes.size())
      refuse("{} has shape {}, but must have the axes ({})", spec.name, describe(spec.shape),
             fmt::join(spec.axes, ", "));
    for (size_t axis = 0; axis < spec.axes.size(); ++axis) {
      const std::string& symbol = spec.axes[axis];
      if (problem_.sizes.emplace(symbol, spec.shape[axis]).first->second == spec.shape[axis]) continue;
      const auto other = std::ranges::find_if(
          problem_.inputs, [&](const TensorSpec& earlier) { return std::ranges::count(earlier.axes, symbol) > 0; });
      refuse("{} has shape {} and {} has shape {}: they disagree on {}{}", spec.name, describe(spec.shape), other->name,
             describe(other->shape), symbol, swap_hint(spec, *other));
    }
  }

  // Looks for two neighbouring axes of either tensor whose exchange would reconcile them.
  static std::string swap_hint(const TensorSpec& one, const TensorSpec& other) {
    for (const auto& [suspect, witness] : {std::pair{&one, &other}, std::pair{&other, &one}}) {
      for (size_t first = 0; first + 1 < suspect->shape.size(); ++first) {
        Shape swapped = suspect->shape;
        std::swap(swapped[first], swapped[first + 1]);
        bool agrees = true;
        for (size_t axis = 0; axis < swapped.size(); ++axis) {
          const size_t at = std::ranges::find(witness->axes, suspect->axes[axis]) - witness->axes.begin();
          agrees = agrees && (at == witness->axes.size() || witness->shape[at] == swapped[axis]);
        }
        if (agrees)
          return fmt::format("; swapping the {} and {} axes of {} would make them agree", suspect->axes[first],
                             suspect->axes[first + 1], suspect->name);
      }
    }
    return "";
  }

  void read_inputs() {
    Group& group = inputs_ ? *inputs_ : root_;
    std::vector<std::pair<const Slot*, hdf5::Dataset>> found;
    int64_t elements = 0;
    for (const Slot& slot : problem_.op->inputs) {
      const bool means_output =
          !inputs_ && !outputs_ && std::ranges::count(problem_.op->outputs, slot.name, &Slot::name) > 0;
      if (means_output || !group.take(slot.name)) {
        if (!slot.optional) refuse("{} needs the input {}, which is missing", problem_.op->name, slot.name);
        continue;
      }
      const Shape& shape = found.emplace_back(&slot, hdf5::Dataset(group.handle, slot.name)).second.shape();
      elements += count_of(shape);
      require_checking_memory(elements, fmt::format("{} with shape {}", slot.name, describe(shape)));
      const TensorSpec spec{.name = slot.name, .axes = slot.axes, .shape = working_shape(shape)};
      if (problem_.op->flattens_leading_axes && shape != found.front().second.shape()) {
        refuse("{} has shape {} and {} has shape {}: they must be equal", slot.name, describe(shape),
               found.front().first->name, describe(found.front().second.shape()));
      }
      bind_sizes(spec);
      problem_.inputs.push_back(spec);
    }
    const Shape& first = found.front().second.shape();
    if (problem_.op->flattens_leading_axes) problem_.leading.assign(first.begin(), first.end() - 1);
    for (const auto& [slot, dataset] : found) read_input(*slot, dataset);
  }

  void read_input(const Slot& slot, const hdf5::Dataset& dataset) {
    TensorSpec& spec = problem_.input(slot.name);
    const bool sets_dtype = problem_.given.empty();
    Tensor tensor;
    if (slot.type && !is_floating(*slot.type)) {
      spec.type = *slot.type;
      tensor = dataset.read_integers(spec.type);
    } else {
      spec.type = dataset.floating_type(hints_.dtype);
      tensor = dataset.read_floating(spec.type);
      if (spec.type == Element::fp32 && hints_.dtype && (!slot.may_be_fp32 || fits(*hints_.dtype, tensor)))
        spec.type = *hints_.dtype;
      spec.type = slot.type.value_or(spec.type);
    }
    if (sets_dtype) problem_.dtype = spec.type;
    if (!slot.type && spec.type != problem_.dtype && !(slot.may_be_fp32 && spec.type == Element::fp32)) {
      refuse("{} is {} but {} is {}; they must have one type", slot.name, name_of(spec.type),
             problem_.inputs.front().name, name_of(problem_.dtype));
    }
    tensor.shape = spec.shape;
    problem_.given[slot.name] = rounded_to(spec.type, std::move(tensor));
  }

  void read_outputs() {
    Group& group = outputs_ ? *outputs_ : root_;
    for (const TensorSpec& spec : problem_.outputs) {
      if (!group.take(spec.name)) continue;
      const hdf5::Dataset dataset(group.handle, spec.name);
      if (working_shape(dataset.shape()) != spec.shape) {
        refuse("the output {} has shape {}, but the inputs call for ({}) = {}", spec.name, describe(dataset.shape()),
               fmt::join(spec.axes, ", "), describe(spec.shape));
      }
      Tensor tensor = is_floating(spec.type) ? dataset.read_floating(dataset.floating_type(hints_.dtype))
                                             : dataset.read_integers(spec.type);
      tensor.shape = spec.shape;
      problem_.stored[spec.name] = std::move(tensor);
    }
    // Ignoring a misnamed output would turn an unchecked result into a pass.
    if (outputs_ && problem_.stored.empty() && !group.unused.empty()) {
      std::vector<std::string> known;
      for (const TensorSpec& spec : problem_.outputs) known.push_back(spec.name);
      refuse("{} has no output named {}{}", problem_.op->name, group.unused.front(),
             suggest(group.unused.front(), known));
    }
  }

  void note_unused(const Group& group, const std::string& prefix) {
    for (const std::string& name : group.unused)
      problem_.notes.push_back(fmt::format("ignored the unknown dataset {}{}", prefix, name));
  }

  const FixtureHints& hints_;
  Group root_;
  std::optional<Group> inputs_, outputs_;
  Case problem_;
};

}  // namespace

Case read_fixture(const std::filesystem::path& path, const Operators& operators, const FixtureHints& hints) {
  return Reader(path, hints).read(operators);
}

}  // namespace warpgauge::harness
