#include "frontend/checkpoints/earlier_weights.h"

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "frontend/inference_form.h"
#include "frontend/model_queries.h"
#include "frontend/weights/frozen_weights.h"
#include "frontend/weights/initializer_traits.h"

namespace benday {
namespace {

absl::Status FillPlaceholders(const Session& session, ModelGraph& graph) {
  ABSL_RETURN_IF_ERROR(FillFrozen(session, graph));
  for (Initializer& stored : graph.initializers) {
    if (stored.tensor.has_data() || stored.tensor.size() == 0) continue;
    ABSL_ASSIGN_OR_RETURN(const Tensor value,
                          session.ReadVariable(stored.name));
    ABSL_ASSIGN_OR_RETURN(const Tensor copy, value.Clone());
    ABSL_ASSIGN_OR_RETURN(stored.tensor, copy.Cast(stored.tensor.dtype()));
  }
  return absl::OkStatus();
}

// Empty if no change of rules explains them.
std::vector<std::string> WeightsAmong(const std::set<std::string>& variables,
                                      const ModelGraph& graph,
                                      const Setup& present,
                                      const WeightSelection& selection) {
  const std::vector<std::string> statistics = RunningStatistics(graph);
  const std::vector<std::string> now = TrainedNames(present.choices);
  std::vector<std::string> weights;
  for (const Initializer& stored : graph.initializers) {
    if (std::ranges::count(statistics, stored.name) > 0) continue;
    // Patterns then saw only names.
    const auto matches = [&](const std::string& pattern) {
      return MatchesPattern(stored.name, pattern);
    };
    if (!variables.contains(stored.name)) {
      if (std::ranges::count(now, stored.name) > 0 && !IsMadeUp(stored.name) &&
          !IsRegular(stored.tensor) && stored.tensor.size() > 1 &&
          ClassifyName(stored.name) != NameKind::kBuffer) {
        return {};
      }
    } else if (std::ranges::any_of(selection.freeze, matches) ||
               (selection.train &&
                std::ranges::none_of(*selection.train, matches))) {
      return {};
    } else {
      weights.push_back(stored.name);
    }
  }
  return weights;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Setup>> EarlierSetup(
    const Registry& registry, ModelWithLoss source, const Setup& present,
    TrainerOptions options, const std::vector<std::string>& variables) {
  const std::set<std::string> names(variables.begin(), variables.end());
  const bool has_further_layer =
      std::ranges::any_of(names, [&](const std::string& name) {
        return name.starts_with("classifier.weight") &&
               source.model.graph.FindInitializer(name) == nullptr;
      });
  if (source.before_classifier && has_further_layer) {
    Model model = *std::move(source.before_classifier);
    ABSL_RETURN_IF_ERROR(FillPlaceholders(*present.session, model.graph));
    ABSL_ASSIGN_OR_RETURN(
        source, ModelWithLoss::Create(registry, std::move(model), options,
                                      /*appends=*/true));
  }
  source.before_classifier.reset();
  ABSL_RETURN_IF_ERROR(FillPlaceholders(*present.session, source.model.graph));
  const std::vector<std::string> weights =
      WeightsAmong(names, source.model.graph, present, options.weights);
  if (weights.empty()) return nullptr;
  return Setup::Create(registry, source, options, &weights);
}

}  // namespace benday
