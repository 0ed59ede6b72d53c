// How a task is fitted into memory and spread over devices. Pattern plugins
// carry it out by rewriting the IR, so it works on every backend.
//
// At fixed `micro_batches`, `replicas` and `weight_groups`, no field changes a
// result beyond the order of sums. The exception is a `pipeline` of training
// `steps`, in which a step starts before the updates of those ahead of it are
// done.

#ifndef BENDAY_PATTERNS_STRATEGY_STRATEGY_H_
#define BENDAY_PATTERNS_STRATEGY_STRATEGY_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/plugin/pass.h"

namespace benday {

// Where the device of each node comes from.
enum class Placing : uint8_t {
  kNone,       // There is one device, whatever the model says.
  kManual,     // The model's kDeviceNote, which every node needs.
  kAutomatic,  // The model is cut into runs of about equal cost.
};

// Which forward values are dropped, and computed again for the backward pass.
enum class Recomputation : uint8_t {
  kMarked,    // Those of the nodes that kRecomputeNote marks.
  kSegments,  // All but checkpoints at places where little is live.
  kNorms,     // Those of normalisations.
  kStages,    // In a pipeline, all but each stage's inputs.
  kAll,       // All but the inputs of each stage or phase.
};

// Where the tensors of one kind are kept.
struct Storage {
  int64_t FewestSharded() const { return std::max<int64_t>(min_sharded, 2); }

  bool off_chip = false;  // In streaming memory, between uses.
  bool sharded = false;   // Each replica holds a piece. Not for activations.

  // A tensor with fewer elements stays on the chip, or whole.
  int64_t min_off_chip = 0;
  int64_t min_sharded = 0;
};

// Replicas in groups of `size`, whose members are `stride` apart.
struct ReplicaGroups {
  int64_t size = 1;
  int64_t stride = 1;
};

// One of a task's options. A node's Placement::period is its stage in a
// pipeline, and else its phase.
struct Strategy {
  static constexpr std::string_view kName = "strategy";

  // The inputs of a run are cut into this many equal parts: first among the
  // replicas, and then into the steps or micro-batches that each sees in turn.
  int64_t parts() const { return local_replicas() * steps * micro_batches; }
  int local_replicas() const { return distributed ? 1 : replicas / processes; }

  // Refuses values that are out of range or contradict each other.
  absl::Status Validate() const;

  int64_t micro_batches = 1;  // Their gradients add up to one update.
  int64_t steps = 1;          // Each has its own update. Excludes the above.
  int replicas = 1;

  // Whether each replica is a process, with the session's communicator between
  // them. The inputs and outputs of a run are then those of this replica alone.
  bool distributed = false;

  // Distributed gradients are summed in buckets of about this size.
  int64_t bucket_bytes = int64_t{4} << 20;

  // Another way to span the communicator's ranks, which any strategy can take:
  // each runs a share of the replicas, in the order of the ranks. Results are
  // those of one process to the bit, but each rank receives every operand of a
  // collective, and waits for it.
  int processes = 1;

  // Weights whose gradients are summed only within groups, which have values of
  // their own: see Session::WriteCopies(). They and their state stay whole.
  std::map<std::string, ReplicaGroups, std::less<>> weight_groups;

  Placing placing = Placing::kNone;
  int devices = 0;  // Of each replica; 0 for as many as the model names.

  // Runs the model's stages, which default to its devices, at the same time on
  // successive micro-batches or steps.
  bool pipeline = false;

  // Above 1, runs that many forward phases in turn, and their backward passes
  // in reverse. Phase p is on device p modulo `devices`.
  int phases = 0;

  Recomputation recomputation = Recomputation::kMarked;

  Storage activations;
  Storage weights;
  Storage optimizer_state;
  Storage accumulators;

  // By the name of a model's tensor, a StateName() or an AccumulatorName().
  std::map<std::string, Storage, std::less<>> storage_overrides;

  // Computes each part in this many slices of the inputs' first axis. The flags
  // join the slices wherever the device, stage or phase changes.
  int64_t batch_slices = 1;
  bool join_between_devices = true;
  bool join_between_stages = true;
  bool join_between_phases = true;

  // Repeated runs of nodes that are worth more become calls of one region. A
  // product or convolution is worth 1000, and a cheap op 0.1.
  std::optional<double> outline_threshold;
};

inline const Strategy& StrategyOf(const PassContext& context) {
  return context.options.Get<Strategy>();
}

// Among a program's facts, once it has been placed.
struct Pipelining {
  static constexpr std::string_view kName = "pipelining";

  std::vector<int> devices;  // Of each stage of the forward pass.
};

// Empty without a pipeline.
inline const std::vector<int>& StageDevices(const Program& program) {
  return program.facts.Get<Pipelining>().devices;
}

}  // namespace benday

#endif  // BENDAY_PATTERNS_STRATEGY_STRATEGY_H_
