#include <bit>
#include <set>

#include "harness/model/symbolic.h"

namespace warpgauge::harness {
namespace {

constexpr double kMostSweptElements = 1 << 20;
constexpr int64_t kLongestEdge = 1 << 17;
constexpr int kMixedCases = 12;

// What the sweeps need of an operator, which they must not point into.
struct Shapes {
  Symbolic signature;
  std::vector<Slot> tensors;
  std::vector<Point> cases;

  double elements(const Point& point) const {
    double total = 0;
    for (const Slot& slot : tensors) {
      double count = 1;
      for (const std::string& axis : slot.axes) {
        const auto& [factor, symbol] = signature.terms.at(axis);
        count *= static_cast<double>(factor) * static_cast<double>(symbol.empty() ? 1 : point.axes.at(symbol));
      }
      total += count;
    }
    return total;
  }

  const Point& any_case(Random& random) const { return cases[random.between(0, std::ssize(cases) - 1)]; }

  // With the parameters of a declared case, and any of the choices.
  Point drawn(Random& random, int64_t largest) const {
    Point point = any_case(random);
    for (const Symbol& symbol : signature.symbols)
      point.axes[symbol.name] = symbol.at_least(random.on_log_scale(1, largest));
    for (const auto& [parameter, usual] : signature.settings) {
      if (parameter.kind == Parameter::Kind::choice)
        point.axes[parameter.name] = random.between(0, std::ssize(parameter.choices) - 1);
      if (parameter.kind == Parameter::Kind::flag)
        point.axes[parameter.name] = std::bit_cast<int64_t>(static_cast<double>(random.between(0, 1)));
    }
    return point;
  }

  // Blocks and vectors are powers of two, so faults gather on either side of those.
  std::set<int64_t> edges_of(const Symbol& symbol) const {
    if (!symbol.listed.empty()) return {symbol.listed.begin(), symbol.listed.end()};
    std::set<int64_t> sizes{1, 2, 3, 7, 100, 1000};
    int64_t longest = 1024;
    for (const Point& point : cases) {
      const int64_t size = std::min(point.axes.at(symbol.name), kLongestEdge);
      sizes.insert({size, size + 1});
      longest = std::max(longest, std::min(2 * size, kLongestEdge));
    }
    for (int64_t power = 16; power <= longest; power *= 2) sizes.insert({power - symbol.step, power, power + 1});
    std::set<int64_t> edges;
    for (const int64_t size : sizes) edges.insert(symbol.at_least(std::max<int64_t>(size, 1)));
    return edges;
  }

  std::vector<Point> sweep(Random& random) const {
    std::vector<Point> points;
    const auto add = [&](Point point) {
      for (const Element type : signature.types) {
        point.dtype = type;
        if (std::ranges::count(points, point) == 0) points.push_back(point);
      }
    };
    for (const Symbol& symbol : signature.symbols) {
      for (const int64_t size : edges_of(symbol)) {
        // The other sizes shrink until the case is small, if it can be.
        for (int64_t largest = 40; largest > 0; largest /= 3) {
          Point point = drawn(random, largest);
          point.axes[symbol.name] = size;
          if (elements(point) > kMostSweptElements) continue;
          add(point);
          break;
        }
      }
    }
    for (int mixed = 0; mixed < kMixedCases; ++mixed) {
      Point point = drawn(random, 600);
      for (int64_t largest = 300; largest > 0 && elements(point) > kMostSweptElements; largest /= 2)
        point = drawn(random, largest);
      if (mixed % 4 == 0) point.axes["offset"] = random.between(1, 7);
      add(point);
    }
    return points;
  }

  // About as large as a declared case, and otherwise unlike it. The first symbol makes up the size.
  Point realistic(Random& random) const {
    Point point = any_case(random);
    point.dtype = signature.types[random.between(0, std::ssize(signature.types) - 1)];
    if (signature.symbols.empty()) return point;
    const double wanted = elements(point) * static_cast<double>(random.on_log_scale(50, 200)) / 100;
    for (const Symbol& symbol : signature.symbols) {
      int64_t& size = point.axes[symbol.name];
      size = random.on_log_scale(size / 8 + 1, 8 * size + 1);
      const int64_t multiple = std::min(random.pick({1, 8, 64}), static_cast<int64_t>(std::bit_floor<uint64_t>(size)));
      size = symbol.at_least(size / multiple * multiple);
    }
    for (const Symbol& symbol : signature.symbols) {
      int64_t& size = point.axes[symbol.name];
      size = symbol.at_least(1 + static_cast<int64_t>(static_cast<double>(size) * wanted / elements(point)));
      if (elements(point) <= 2 * wanted) break;
    }
    return point;
  }
};

}  // namespace

void add_symbolic_sweeps(Operator& op, const Symbolic& signature) {
  Shapes shapes{signature, op.inputs, op.standard_cases};
  shapes.tensors.insert(shapes.tensors.end(), op.outputs.begin(), op.outputs.end());
  if (const std::optional<Element> fixed = op.inputs.front().type) shapes.signature.types = {*fixed};
  op.sweep = [shapes](Random& random) { return shapes.sweep(random); };
  op.realistic = [shapes](Random& random) { return shapes.realistic(random); };
}

}  // namespace warpgauge::harness
