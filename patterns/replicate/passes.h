// The parts of the plugin.

#ifndef BENDAY_PATTERNS_REPLICATE_PASSES_H_
#define BENDAY_PATTERNS_REPLICATE_PASSES_H_

#include "core/base/status.h"
#include "core/ir/builder.h"
#include "core/plugin/pass.h"
#include "core/plugin/registry.h"

namespace benday {

void AddExchangeOps(Registry& registry);

// The two nodes that stand for some collectives of one kind.
struct ExchangeNodes {
  Node* start = nullptr;
  Values results;  // Of each collective.
};

ExchangeNodes EmitExchange(Builder& b, absl::Span<const Node* const> members);

// Whether the node needs values from other replicas.
bool Communicates(const Node& node);

absl::StatusOr<bool> Replicate(Program& program, const PassContext& context);
absl::StatusOr<bool> UnifyNorms(Program& program, const PassContext& context);
absl::StatusOr<bool> OverlapExchanges(Program& program,
                                      const PassContext& context);

}  // namespace benday

#endif  // BENDAY_PATTERNS_REPLICATE_PASSES_H_
