// Where each value of a scheduled graph lives.
//
// Two values share bytes only if one is a view of the other, if their lifetimes
// are apart, or if one is written by the node that last reads the other and the
// op allows that. The memory of a parameter is written only if a result is tied
// to it and, for a variable, only after the last node that can fail.

#ifndef BENDAY_CORE_IR_BUFFER_PLAN_H_
#define BENDAY_CORE_IR_BUFFER_PLAN_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace benday {

struct Location {
  enum class Base : uint8_t {
    kNone,            // Of a value that is no longer in the graph.
    kArena,           // The arena of device memory.
    kStreamingArena,  // That of streaming memory.
    kParameter,       // The caller's memory for parameter `index`.
    kConstant,        // The tensor of the constant whose value id is `index`.
  };

  Base base = Base::kNone;
  int index = 0;
  int64_t offset = 0;  // In bytes.

  bool operator==(const Location&) const = default;
};

struct BufferPlan {
  struct Copy {
    Location from;
    Location to;
    int64_t bytes;
  };

  // The plans of a node's regions, and where their arenas start in this plan's.
  // Regions run one at a time, so they share that block.
  struct Nested {
    std::vector<std::shared_ptr<const BufferPlan>> plans;
    int64_t offset = 0;
    int64_t streaming_offset = 0;
  };

  int64_t arena_bytes = 0;
  int64_t streaming_arena_bytes = 0;

  std::vector<Location> locations;  // By value id.
  std::map<int, Nested> nested;     // By node id.

  // To make in order after the last node: the tied results that could not be
  // computed in place, after any value that they would destroy has been saved.
  std::vector<Copy> epilogue;

  // Where each result is after the epilogue. For a tied one, its parameter.
  std::vector<Location> results;

  const Location& Of(Value value) const { return locations[value.id()]; }
};

// Whether the node's regions run as programs, and so have plans. That of an
// elementwise op is only a formula, for its kernel to compile.
bool RunsRegions(const Node& node);

// Checks the rule at the top of this file.
absl::Status VerifyPlan(const Graph& graph, const BufferPlan& plan);

// A table of each buffer's place, size and lifetime.
std::string PrintPlan(const Graph& graph, const BufferPlan& plan);

}  // namespace benday

#endif  // BENDAY_CORE_IR_BUFFER_PLAN_H_
