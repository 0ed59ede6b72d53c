// Where a model has ops that no plugin defines. One in a subgraph is a fault
// only if that subgraph may run.

#ifndef BENDAY_CORE_MODEL_INTERNAL_MISSING_OPS_H_
#define BENDAY_CORE_MODEL_INTERNAL_MISSING_OPS_H_

#include <set>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

using OpNames = std::set<std::string>;

// Such as "Det" or "com.microsoft.Attention".
std::string OpName(const ModelNode& node);

bool IsSupported(const Registry& registry, const ModelNode& node);

// Those that `outputs` need, in loops' bodies too, but not in branches.
OpNames CertainOps(const Registry& registry, const ModelGraph& graph,
                   const std::vector<std::string>& outputs);

// Names them all. OK if there are none.
absl::Status Refuse(const Registry& registry, const OpNames& ops);

// Among the nodes that `outputs` need.
struct MissingOps {
  MissingOps(const Registry& registry, const ModelGraph& graph,
             const std::vector<std::string>& outputs);

  OpNames certain;  // All of CertainOps(), if one is outside any subgraph.

  // The outputs of the nodes that have others in their subgraphs.
  std::vector<std::string> doubtful;

  // The inputs that may choose among those subgraphs, and that are settings
  // rather than data: a few integers or bools, with no axis that may vary.
  std::set<std::string> switches;
};

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_MISSING_OPS_H_
