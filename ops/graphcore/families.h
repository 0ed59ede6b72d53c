// The ops of the domain ai.graphcore, and what their rules share.

#ifndef BENDAY_OPS_GRAPHCORE_FAMILIES_H_
#define BENDAY_OPS_GRAPHCORE_FAMILIES_H_

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "core/plugin/registry.h"  // IWYU pragma: export
#include "ops/macro_rules.h"       // IWYU pragma: export

namespace benday::graphcore {

void AddBeamSearch(Registry& registry);
void AddCollectives(Registry& registry);
void AddFormulas(Registry& registry);
void AddLayoutOps(Registry& registry);
void AddLosses(Registry& registry);
void AddSequenceOps(Registry& registry);

inline void AddMacro(Registry& registry, std::string_view type, Arity inputs,
                     std::string attributes,
                     std::function<Values(OpBuilder, const Node&)> rule) {
  registry.AddOp({.key = absl::StrCat("ai.graphcore.", type),
                  .inputs = inputs,
                  .attributes = std::move(attributes),
                  .decompose = std::move(rule)});
}

}  // namespace benday::graphcore

#endif  // BENDAY_OPS_GRAPHCORE_FAMILIES_H_
