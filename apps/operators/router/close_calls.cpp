#include "operators/router/close_calls.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace warpgauge::operators {
namespace {

using reference::Index;
using reference::outranks;

// An expert or a group.
struct Contender {
  Index index = 0;
  double key = 0;
  double slack = 0;
  std::vector<double> sources;  // Equal inputs round alike, so between them the lower index must win.
};

// The error of an exponential grows with its argument.
Contender expert_at(const Contest& contest, Index col) {
  const double score = contest.scores[col], bias = contest.bias[col];
  const double rounding = std::abs(bias) + (score > 0 ? score * (4 + std::abs(std::log(score))) : 0);
  return {col, score + bias, std::isfinite(rounding) ? 0x1p-22 * rounding + 0x1p-126 : 0, {contest.x[col], bias}};
}

Contender group_of(std::vector<Contender> experts, Index index, Index best) {
  std::ranges::stable_sort(experts, outranks, &Contender::key);
  Contender group{index};
  for (Index place = 0; place < std::min(best, std::ssize(experts)); ++place) {
    group.key += experts[place].key;
    group.slack += experts[place].slack;
    group.sources.insert(group.sources.end(), experts[place].sources.begin(), experts[place].sources.end());
  }
  return group;
}

class Jury {
 public:
  Jury(const Contest& contest, const std::vector<Index>& ids)
      : contest_(contest), ids_(ids), size_(contest.x.size() / contest.gate.groups) {
    for (Index col = 0; col < contest.x.size(); ++col) experts_.push_back(expert_at(contest, col));
    for (Index group = 0; group < contest.gate.groups; ++group) {
      const auto first = experts_.begin() + group * size_;
      groups_.push_back(group_of({first, first + size_}, group, contest.biased ? 2 : 1));
    }
  }

  std::string objection() const {
    for (auto id = ids_.begin(); id != ids_.end(); ++id) {
      if (*id < 0 || *id >= std::ssize(experts_)) return fmt::format("there is no expert {}", *id);
      if (std::find(ids_.begin(), id, *id) != id) return fmt::format("it chooses expert {} twice", *id);
    }
    std::set<Index> kept;
    for (const Index id : ids_) kept = with_superiors(kept, id / size_);
    if (std::ssize(kept) > contest_.gate.groups_kept) return "it chooses from a group that does not stay";
    for (const Index group : fill_up(kept)) {
      if (const Contender* missed = passed_over(group))
        return fmt::format("it misses expert {}, whose key is {:.9g}", missed->index, missed->key);
    }
    for (size_t place = 0; place < ids_.size() && !contest_.allow.order; ++place) {
      for (size_t later = place + 1; later < ids_.size(); ++later) {
        if (must_precede(experts_[ids_[later]], experts_[ids_[place]]))
          return fmt::format("expert {} must come before expert {}", ids_[later], ids_[place]);
      }
    }
    return "";
  }

 private:
  bool must_precede(const Contender& one, const Contender& other) const {
    if (one.sources == other.sources || (std::isnan(one.key) && std::isnan(other.key)))
      return one.index < other.index && !contest_.allow.ties;
    return outranks(one.key - one.slack, other.key + other.slack);
  }

  std::set<Index> with_superiors(std::set<Index> kept, Index group) const {
    for (const Contender& other : groups_) {
      if (other.index == group || must_precede(other, groups_[group])) kept.insert(other.index);
    }
    return kept;
  }

  // An expert of the group that is not chosen, though it beats one that is.
  const Contender* passed_over(Index group) const {
    for (Index col = group * size_; col < (group + 1) * size_; ++col) {
      const auto beats = [&](Index id) { return must_precede(experts_[col], experts_[id]); };
      if (std::ranges::count(ids_, col) == 0 && std::ranges::any_of(ids_, beats)) return &experts_[col];
    }
    return nullptr;
  }

  // The outputs do not show which other groups stayed, so this takes those that do the choice no harm, if it may.
  std::set<Index> fill_up(std::set<Index> kept) const {
    std::vector<Contender> ranked = groups_;
    std::ranges::stable_sort(ranked, outranks, &Contender::key);
    for (const bool harmless_only : {true, false}) {
      for (const Contender& group : ranked) {
        if (std::ssize(kept) == contest_.gate.groups_kept) break;
        const bool may_be_next = with_superiors(kept, group.index).size() == kept.size() + 1;
        if (!harmless_only || (may_be_next && passed_over(group.index) == nullptr)) kept.insert(group.index);
      }
    }
    return kept;
  }

  const Contest& contest_;
  const std::vector<Index>& ids_;
  Index size_;
  std::vector<Contender> experts_, groups_;
};

}  // namespace

std::string objection_to(const Contest& contest, const std::vector<Index>& ids) {
  return Jury(contest, ids).objection();
}

}  // namespace warpgauge::operators
