#include "patterns/strategy/strategy.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace benday {

absl::Status Strategy::Validate() const {
  constexpr int64_t kMaxCount = 1 << 20;  // So that products cannot overflow.
  for (const auto& [name, count] :
       {std::pair{"micro-batches", micro_batches}, std::pair{"steps", steps},
        std::pair{"replicas", int64_t{replicas}},
        std::pair{"batch slices", batch_slices}}) {
    if (count < 1 || count > kMaxCount) {
      return Invalid("the number of ", name, " must be from 1 to ", kMaxCount,
                     ", not ", count);
    }
  }
  if (devices < 0 || phases < 0) {
    return Invalid("the numbers of devices and phases cannot be negative");
  }
  if (steps > 1 && micro_batches > 1) {
    return Invalid("a run can have several steps or several micro-batches, ",
                   "but not both");
  }
  if (phases > 1 && pipeline) {
    return Invalid("execution phases and pipelining exclude each other");
  }
  if (devices == 0 && (phases > 1 || placing == Placing::kAutomatic)) {
    return Invalid("phases and automatic placement need a number of devices");
  }
  if (processes < 1 || replicas % processes != 0) {
    return Invalid(replicas, " replicas cannot be shared among ", processes,
                   " processes");
  }
  for (const auto& [weight, groups] : weight_groups) {
    if (groups.size < 1 || groups.stride < 1 || replicas % groups.size != 0 ||
        replicas / groups.size % groups.stride != 0) {
      return Invalid("for '", weight, "', ", replicas,
                     " replicas cannot be divided into groups of ",
                     groups.size);
    }
  }
  if (distributed && (processes > 1 || !weight_groups.empty())) {
    return Invalid("`distributed` excludes `processes` and `weight_groups`");
  }
  if (bucket_bytes < 1) return Invalid("a bucket must have at least one byte");
  if (distributed && (steps > 1 || pipeline || outline_threshold)) {
    return Unsupported("a distributed run is one step, without a pipeline or ",
                       "outlining");
  }
  const auto is_sharded = [](const auto& entry) {
    return entry.second.sharded;
  };
  if (distributed && (weights.sharded || accumulators.sharded ||
                      (optimizer_state.sharded && !storage_overrides.empty()) ||
                      std::ranges::any_of(storage_overrides, is_sharded))) {
    return Unsupported("processes can shard only the optimizer's state, and ",
                       "only without overrides");
  }
  return absl::OkStatus();
}

}  // namespace benday
