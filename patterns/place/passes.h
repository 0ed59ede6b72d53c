// The passes that decide which device, stage and phase each node is in.

#ifndef BENDAY_PATTERNS_PLACE_PASSES_H_
#define BENDAY_PATTERNS_PLACE_PASSES_H_

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/plugin/pass.h"
#include "patterns/strategy/strategy.h"

namespace benday::place {

// Drops the annotations that the strategy has no use for. If the rest decide
// the placement, checks and completes them, and sorts the nodes to match.
absl::StatusOr<bool> PlaceAsAnnotated(Program& program,
                                      const PassContext& context);

// Otherwise does so by cutting the simplified graph.
absl::StatusOr<bool> PlaceAutomatically(Program& program,
                                        const PassContext& context);

// Moves the backward pass to stages and phases that mirror the forward ones.
absl::StatusOr<bool> PlaceBackward(Program& program,
                                   const PassContext& context);

// Places what later passes added, and sorts the whole step by phase.
absl::StatusOr<bool> PlaceRest(Program& program, const PassContext& context);

// Adds a copy wherever a node reads a value of another device.
absl::StatusOr<bool> CopyBetweenDevices(Program& program,
                                        const PassContext& context);

inline bool HasPlacements(const Strategy& strategy) {
  return strategy.placing != Placing::kNone || strategy.phases > 1;
}

void SetPlacement(Graph& graph, Node* node, Placement placement);

// Gives a node without a device the placement of its latest input or else of
// its first reader, and delays any that is not forward until its inputs exist.
void Settle(Graph& graph, Placement otherwise);

}  // namespace benday::place

#endif  // BENDAY_PATTERNS_PLACE_PASSES_H_
