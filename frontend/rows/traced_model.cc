#include "frontend/rows/traced_model.h"

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/model/import.h"

namespace benday {

absl::StatusOr<TracedModel> TracedModel::Create(
    const Registry& registry, const Model& model,
    const std::vector<std::string>& roots, const TensorMap& inputs,
    const Variables& variables) {
  std::set<std::string> tensors(roots.begin(), roots.end());
  const std::vector<bool> needed = model.graph.NodesNeededFor(roots);
  for (size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    for (std::string& read : model.graph.nodes[i].Reads()) {
      tensors.insert(std::move(read));
    }
    // Not an output that nothing reads, which an op may not give.
    tensors.insert(model.graph.nodes[i].outputs.front());
  }
  tensors.erase("");
  ABSL_ASSIGN_OR_RETURN(Imported imported,
                        Import(registry, model, inputs,
                               {.outputs = {tensors.begin(), tensors.end()},
                                .variables = &variables}));
  TracedModel traced(registry, std::move(imported.graph));
  for (const Result& result : traced.graph_->results()) {
    traced.values_[result.name] = result.value;
  }
  return traced;
}

Value TracedModel::Find(const std::string& tensor) const {
  const auto found = values_.find(tensor);
  return found == values_.end() ? Value() : found->second;
}

std::optional<Tensor> TracedModel::Constant(const std::string& tensor) const {
  const Value value = Find(tensor);
  if (!value) return std::nullopt;
  return Builder(*registry_, *graph_).EvaluateIfConstant(value);
}

}  // namespace benday
