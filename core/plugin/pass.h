// What a pattern plugin implements.

#ifndef BENDAY_CORE_PLUGIN_PASS_H_
#define BENDAY_CORE_PLUGIN_PASS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "core/base/status.h"
#include "core/ir/program.h"
#include "core/plugin/backend.h"
#include "core/plugin/optimizer.h"
#include "core/plugin/strategy.h"

namespace benday {

// The stages of the pipeline, in order. Import comes before them.
enum class Stage : uint8_t {
  kSimplify,
  kRecognize,  // Finds the composites that exporters take apart.
  kForward,    // Transforms that autodiff should see.
  kDifferentiate,
  kAddOptimizer,
  kDistribute,
  kLower,  // Afterwards the backend supports every node.
  kSaveMemory,
  kSchedule,
  kOutline,
  kBackend,  // Fusion and layout.
  kPlan,
};

// What the kSaveMemory stage is asked to do.
struct MemorySavings {
  std::optional<int64_t> arena_target;  // The working memory to aim for.
  std::set<std::string> streamed;       // The variables in streaming memory.
};

struct PassContext {
  const Registry& registry;
  const Backend& backend;
  const Training* training = nullptr;  // Null for inference.

  MemorySavings savings;
  Strategy strategy;
};

// A pass maps a verified program to a verified program.
struct PassDef {
  std::string name;
  Stage stage;
  int order = 0;  // Within the stage; ties go by name.

  // Returns whether it changed the program.
  std::function<absl::StatusOr<bool>(Program&, const PassContext&)> run;

  std::string backend;    // The only backend that it runs for, if not empty.
  bool required = false;  // Whether switching it off is an error.
};

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_PASS_H_
