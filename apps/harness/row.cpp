#include "harness/row.h"

#include <iterator>
#include <set>
#include <sstream>

namespace warpgauge::harness {

std::string Row::key() const {
  std::istringstream label(get("case"));
  std::string joined = get("op") + '\n' + get("dtype") + '\n' + get("impl") + '\n';
  for (const std::string& word : std::multiset<std::string>(std::istream_iterator<std::string>(label), {}))
    joined += word + ' ';
  return joined;
}

void Row::append(const std::string& column, const std::string& text) {
  std::string& cell = (*this)[column];
  cell += (cell.empty() || text.empty() ? "" : "; ") + text;
}

}  // namespace warpgauge::harness
