#include "harness/model/allowances.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "harness/base/errors.h"
#include "harness/base/text.h"

namespace warpgauge::harness {
namespace {

const std::map<std::string, bool Allowances::*> kNames{{"nondeterminism", &Allowances::nondeterminism},
                                                       {"ties", &Allowances::ties},
                                                       {"order", &Allowances::order},
                                                       {"tf32", &Allowances::tf32}};

}  // namespace

void Allowances::add(const std::string& names) {
  std::string spaced = names;
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream words(spaced);
  for (std::string word; words >> word;) {
    const auto found = kNames.find(normalised_name(word));
    if (found == kNames.end())
      refuse("cannot allow '{}'{}", word, suggest(word, {"nondeterminism", "ties", "order", "tf32"}));
    this->*found->second = true;
  }
}

std::string Allowances::names() const {
  std::string text;
  for (const auto& [name, member] : kNames) {
    if (this->*member) text += (text.empty() ? "" : ",") + name;
  }
  return text;
}

}  // namespace warpgauge::harness
