// What the pass pipeline works on, and a backend compiles.

#ifndef BENDAY_CORE_IR_PROGRAM_H_
#define BENDAY_CORE_IR_PROGRAM_H_

#include <memory>
#include <optional>

#include "core/base/extensions.h"
#include "core/ir/buffer_plan.h"
#include "core/ir/graph.h"

namespace benday {

struct Program {
  std::unique_ptr<Graph> graph;
  std::optional<BufferPlan> plan;  // Set by the last pass.

  // Each replica runs the graph on parameters of its own.
  int replicas = 1;

  // Whether this process runs only one of them: that of its rank.
  bool distributed = false;

  // Otherwise, how many processes run equal shares of them in lockstep.
  int processes = 1;
  int local_replicas() const { return distributed ? 1 : replicas / processes; }

  Extensions facts;  // What passes tell later ones, and the backend.
};

}  // namespace benday

#endif  // BENDAY_CORE_IR_PROGRAM_H_
