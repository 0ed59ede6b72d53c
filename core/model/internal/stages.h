// Cuts a model that is being imported where data decides a shape.

#ifndef BENDAY_CORE_MODEL_INTERNAL_STAGES_H_
#define BENDAY_CORE_MODEL_INTERNAL_STAGES_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/plugin/registry.h"

namespace benday {

// Whether an input of this name is the result of a stage.
bool IsStageResult(std::string_view name);

// A stage gives one value that is measured, and *carries* on all else that it
// computes and that is still needed. Names follow from the order of the import,
// so an import that repeats an earlier one finds that one's results.
class Stages {
 public:
  struct Stage {
    std::string measured;  // The name of its first result.
    std::vector<const Node*> nodes;
    std::vector<Result> results;
  };

  // `kept` is computed along with `measured`. The rest of the model may read
  // whatever is `live`.
  absl::StatusOr<Stage> Next(Value measured, const Values& kept,
                             const Values& live);

  // For the last one that Next() gave.
  absl::StatusOr<std::unique_ptr<Graph>> GraphOf(const Registry& registry,
                                                 const Stage& stage) const;

  // Has the whole model's graph take what is carried as inputs.
  void ReadCarried(Graph& graph, bool also_floats) const;

 private:
  int count_ = 0;
  std::map<int, Value> carried_;  // By id.
};

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_STAGES_H_
