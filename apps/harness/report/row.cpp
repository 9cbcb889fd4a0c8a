#include "harness/report/row.h"

#include <iterator>
#include <set>
#include <sstream>

#include "harness/base/text.h"

namespace warpgauge::harness {

std::optional<double> Row::number(const std::string& column) const { return parse_number(get(column)); }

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
