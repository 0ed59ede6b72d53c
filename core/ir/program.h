// What the pass pipeline works on, and a backend compiles.

#ifndef BENDAY_CORE_IR_PROGRAM_H_
#define BENDAY_CORE_IR_PROGRAM_H_

#include <memory>
#include <optional>

#include "core/ir/buffer_plan.h"
#include "core/ir/graph.h"

namespace benday {

struct Program {
  std::unique_ptr<Graph> graph;
  std::optional<BufferPlan> plan;  // Set by the last stage.
};

}  // namespace benday

#endif  // BENDAY_CORE_IR_PROGRAM_H_
