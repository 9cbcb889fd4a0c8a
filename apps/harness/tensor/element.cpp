#include "harness/tensor/element.h"

#include <algorithm>
#include <map>

#include "harness/base/errors.h"
#include "harness/base/text.h"

namespace warpgauge::harness {

const ElementInfo& info_of(Element type) {
  const auto* found = std::ranges::find(kElements, type, &ElementInfo::type);
  if (found == std::end(kElements)) throw std::logic_error("an element type is missing from the table");
  return *found;
}

std::optional<Element> parse_element(const std::string& name) {
  static const std::map<std::string, Element> kNicknames{{"f16", Element::fp16},
                                                         {"half", Element::fp16},
                                                         {"f32", Element::fp32},
                                                         {"float", Element::fp32},
                                                         {"fp8", Element::fp8_e4m3}};
  std::string word = normalised_name(name);
  word.erase(0, word.rfind('.') + 1);
  for (const ElementInfo& info : kElements) {
    if (word == info.name || word == info.long_name) return info.type;
  }
  return kNicknames.contains(word) ? std::optional(kNicknames.at(word)) : std::nullopt;
}

Element element_named(const std::string& name) {
  if (const std::optional<Element> type = parse_element(name)) return *type;
  std::vector<std::string> known;
  for (const ElementInfo& info : kElements) known.emplace_back(info.name);
  refuse("unknown dtype '{}'{}", name, suggest(name, known));
}

std::optional<Element> parse_case_type(const std::string& name) {
  const std::optional<Element> type = parse_element(name);
  return type && std::ranges::count(kCaseTypes, *type) > 0 ? type : std::nullopt;
}

}  // namespace warpgauge::harness
