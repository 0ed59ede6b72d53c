#include "frontend/earlier_weights.h"

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "frontend/inference_form.h"
#include "frontend/initializer_traits.h"
#include "frontend/model_queries.h"

namespace benday {

std::vector<std::string> EarlierWeights(const SavedState& state,
                                        const ModelWithLoss& source,
                                        const Setup& present,
                                        const WeightSelection& selection) {
  const ModelGraph& graph = source.model.graph;
  const std::vector<std::string> statistics = RunningStatistics(graph);
  std::vector<std::string> weights;
  for (const Initializer& stored : graph.initializers) {
    if (std::ranges::count(statistics, stored.name) > 0) continue;
    // Patterns then saw only names.
    const auto matches = [&](const std::string& pattern) {
      return MatchesPattern(stored.name, pattern);
    };
    if (state.variables.contains(stored.name)) {
      if (std::ranges::any_of(selection.freeze, matches) ||
          (selection.train &&
           std::ranges::none_of(*selection.train, matches))) {
        return {};
      }
      weights.push_back(stored.name);
      continue;
    }
    const absl::StatusOr<Tensor> now =
        present.session->ReadVariable(stored.name);
    if (now.ok() && !IsMadeUp(stored.name) && !IsUniform(*now)) return {};
  }
  return weights;
}

absl::StatusOr<std::unique_ptr<Setup>> SetupWithWeights(
    const Registry& registry, ModelWithLoss source, const Setup& present,
    const TrainerOptions& options, const std::vector<std::string>& weights) {
  for (Initializer& stored : source.model.graph.initializers) {
    const absl::StatusOr<Tensor> value =
        present.session->ReadVariable(stored.name);
    if (!value.ok()) continue;
    ABSL_ASSIGN_OR_RETURN(const Tensor copy, value->Clone());
    ABSL_ASSIGN_OR_RETURN(stored.tensor, copy.Cast(stored.tensor.dtype()));
  }
  return Setup::Create(registry, source, options, &weights);
}

}  // namespace benday
