// Declares Strategy, which the other patterns read, and tells the session how
// it divides a run.

#include "core/plugin/plugin.h"

#include <string>

#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

absl::Status Accept(const Extensions& options, Division& division) {
  const auto& strategy = options.Get<Strategy>();
  ABSL_RETURN_IF_ERROR(strategy.Validate());
  division.turns = strategy.steps * strategy.micro_batches;
  division.replicas = strategy.replicas;
  division.distributed = strategy.distributed;
  division.processes = strategy.processes;
  if (strategy.distributed && strategy.optimizer_state.sharded) {
    division.slots_in_pieces_from = strategy.optimizer_state.FewestSharded();
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddOptions({std::string(benday::Strategy::kName), benday::Accept});
}
