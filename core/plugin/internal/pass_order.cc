#include "core/plugin/internal/pass_order.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace benday {
namespace {

using Passes = std::vector<const PassDef*>;
using Predecessors = std::map<const PassDef*, Passes>;

// Of the passes that could run next, the lowest does.
auto Preference(const PassDef* pass) {
  const auto lateness = std::ranges::count(pass->after, kOtherPasses) -
                        std::ranges::count(pass->before, kOtherPasses);
  return std::tuple(pass->section, lateness, std::string_view(pass->name));
}

absl::StatusOr<Predecessors> FindPredecessors(const Passes& passes) {
  std::map<std::string_view, const PassDef*> by_name;
  for (const PassDef* pass : passes) by_name[pass->name] = pass;
  Predecessors predecessors;
  for (const PassDef* pass : passes) {
    for (const auto* names : {&pass->after, &pass->before}) {
      for (const std::string& name : *names) {
        const auto other = by_name.find(absl::StripSuffix(name, "?"));
        if (other == by_name.end()) continue;
        const auto [first, second] = names == &pass->after
                                         ? std::pair(other->second, pass)
                                         : std::pair(pass, other->second);
        if (first->section > second->section) {
          return Invalid("the pass '", first->name, "' cannot precede '",
                         second->name, "', whose section comes first");
        }
        predecessors[second].push_back(first);
      }
    }
  }
  return predecessors;
}

// Each of the passes that are `left` waits for another of them.
absl::Status DescribeCycle(const Passes& left, Predecessors& predecessors) {
  std::vector<std::string_view> chain;
  const PassDef* pass = left.front();
  while (std::ranges::count(chain, pass->name) == 0) {
    chain.push_back(pass->name);
    pass = *std::ranges::find_first_of(predecessors[pass], left);
  }
  chain.erase(chain.begin(), std::ranges::find(chain, pass->name));
  chain.push_back(pass->name);
  return Invalid("the passes form a cycle: '",
                 absl::StrJoin(chain, "' must follow '"), "'");
}

}  // namespace

absl::StatusOr<Passes> SortPasses(Passes passes) {
  ABSL_ASSIGN_OR_RETURN(Predecessors predecessors, FindPredecessors(passes));
  std::vector<std::pair<decltype(Preference(nullptr)), const PassDef*>> ranked;
  for (const PassDef* pass : passes)
    ranked.emplace_back(Preference(pass), pass);
  std::ranges::sort(ranked);
  std::ranges::copy(std::views::values(ranked), passes.begin());

  Passes sorted;
  const auto is_ready = [&](const PassDef* pass) {
    return std::ranges::find_first_of(predecessors[pass], passes) ==
           predecessors[pass].end();
  };
  while (!passes.empty()) {
    const auto next = std::ranges::find_if(passes, is_ready);
    if (next == passes.end()) return DescribeCycle(passes, predecessors);
    sorted.push_back(*next);
    passes.erase(next);
  }
  return sorted;
}

absl::Status CheckConstraintsExist(const Passes& passes) {
  std::set<std::string_view> names = {kOtherPasses};
  for (const PassDef* pass : passes) names.insert(pass->name);
  for (const PassDef* pass : passes) {
    for (const auto* constraints : {&pass->after, &pass->before}) {
      for (const std::string& name : *constraints) {
        if (name.ends_with('?') || names.contains(name)) continue;
        return absl::NotFoundError(
            absl::StrCat("the pass '", pass->name, "' is ordered by '", name,
                         "', which no plugin defines; write '", name,
                         "?' if it may be absent"));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace benday
