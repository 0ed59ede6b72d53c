// A model as IR for one set of inputs, in which its tensors can be looked up.

#ifndef BENDAY_FRONTEND_ROWS_TRACED_MODEL_H_
#define BENDAY_FRONTEND_ROWS_TRACED_MODEL_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/graph.h"
#include "core/ir/variable.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

class TracedModel {
 public:
  // Has what `roots` depend on. Arguments are as for Import().
  static absl::StatusOr<TracedModel> Create(
      const Registry& registry, const Model& model,
      const std::vector<std::string>& roots, const TensorMap& inputs,
      const Variables& variables);

  Graph& graph() const { return *graph_; }

  // Null for a tensor that the roots do not need.
  Value Find(const std::string& tensor) const;

  // Its elements, if they follow from constants and shapes alone.
  std::optional<Tensor> Constant(const std::string& tensor) const;

 private:
  TracedModel(const Registry& registry, std::unique_ptr<Graph> graph)
      : registry_(&registry), graph_(std::move(graph)) {}

  const Registry* registry_;
  std::unique_ptr<Graph> graph_;
  std::map<std::string, Value> values_;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_ROWS_TRACED_MODEL_H_
