// What the pass pipeline works on, and a backend compiles.

#ifndef BENDAY_CORE_IR_PROGRAM_H_
#define BENDAY_CORE_IR_PROGRAM_H_

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/ir/buffer_plan.h"
#include "core/ir/graph.h"

namespace benday {

struct Program {
  std::unique_ptr<Graph> graph;
  std::optional<BufferPlan> plan;  // Set by the last stage.

  // Each replica runs the graph on parameters of its own.
  int replicas = 1;

  // Whether this process runs only one of them: that of its rank.
  bool distributed = false;
  int local_replicas() const { return distributed ? 1 : replicas; }

  // For these variables, replica r has piece r of the flattened elements. The
  // pieces are equally long, and what the last ones hold past the end is junk.
  std::set<std::string> sharded;

  // In a pipeline, the device of each stage of the forward pass.
  std::vector<int> stage_devices;
};

}  // namespace benday

#endif  // BENDAY_CORE_IR_PROGRAM_H_
