#include "frontend/trainable.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/inference_form.h"
#include "frontend/model_queries.h"
#include "frontend/weights/constant_weights.h"
#include "frontend/weights/default_weights.h"
#include "frontend/weights/initializer_traits.h"
#include "frontend/weights/initializer_uses.h"
#include "frontend/weights/module_paths.h"
#include "frontend/weights/quantization.h"
#include "frontend/weights/shared_weights.h"

namespace benday {
namespace {

using Kind = InitializerUse::Kind;
using Uses = std::vector<InitializerUse>;

// Where the file does not show that each use had a tensor of its own.
std::string NoteOnSharing(const Tensor& values, const Uses& uses) {
  const int64_t count = std::ranges::count_if(
      uses, [](const InitializerUse& use) { return use.kind <= Kind::kBias; });
  if (count < 2 || values.size() == 0) return "";
  return absl::StrCat("used in ", count,
                      " places, and trains as one tied weight");
}

std::vector<std::string> PathsOf(const std::string& name, const Uses& uses,
                                 const ModulePaths& modules) {
  std::vector<std::string> paths;
  for (const InitializerUse& use : uses) {
    if (!IsMadeUp(name) && use.kind > Kind::kBias) continue;
    std::string path = modules.Of(use);
    if (path.empty() || std::ranges::count(paths, path) > 0) continue;
    paths.push_back(std::move(path));
  }
  // A table that is tied to a layer may be stored under that layer's name.
  const bool may_be_tied =
      paths.size() > 1 || (!uses.empty() && uses[0].role == InputRole::kTable);
  if (!IsMadeUp(name) && !may_be_tied) paths.clear();
  return paths;
}

// The positions of the choices that `pattern` matches.
absl::StatusOr<std::vector<size_t>> Match(
    const std::vector<WeightChoice>& choices, std::string_view option,
    const std::string& pattern) {
  std::vector<size_t> matches;
  std::vector<std::string> floats;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (choices[i].Matches(pattern)) matches.push_back(i);
    if (IsFloat(choices[i].type.dtype)) floats.push_back(choices[i].name);
  }
  if (matches.empty()) {
    return Invalid(option, " has '", pattern,
                   "', which matches no initializer; the model has ",
                   ListNames(floats));
  }
  return matches;
}

absl::Status TrainOnly(const ModelGraph& graph,
                       const Quantization& quantization,
                       const std::vector<std::string>& patterns,
                       std::vector<WeightChoice>& choices) {
  const std::vector<std::string> statistics = RunningStatistics(graph);
  const auto can_train = [&](const WeightChoice& choice) {
    return IsFloat(choice.type.dtype) && choice.copy_of.empty() &&
           !quantization.fixed.contains(choice.name) &&
           std::ranges::count(statistics, choice.name) == 0;
  };
  std::set<size_t> picked;
  for (const std::string& pattern : patterns) {
    ABSL_ASSIGN_OR_RETURN(std::vector<size_t> matches,
                          Match(choices, "train", pattern));
    const WeightChoice& first = choices[matches[0]];
    const bool any_by_default = std::ranges::any_of(
        matches, [&](size_t i) { return choices[i].trains; });
    std::erase_if(matches, [&](size_t i) {
      const WeightChoice& choice = choices[i];
      return !can_train(choice) ||
             (any_by_default && !choice.trains && choice.name != pattern);
    });
    if (matches.empty()) {
      return Invalid("train has '", pattern, "', but '", first.name,
                     "' cannot train: it is ", first.reason);
    }
    picked.insert(matches.begin(), matches.end());
  }
  for (size_t i = 0; i < choices.size(); ++i) {
    if (choices[i].trains == picked.contains(i)) continue;
    choices[i].trains = picked.contains(i);
    choices[i].reason = choices[i].trains ? "listed in train" : kNotListed;
  }
  return absl::OkStatus();
}

}  // namespace

bool WeightChoice::Matches(const std::string& pattern) const {
  return MatchesPattern(name, pattern) ||
         std::ranges::any_of(paths, [&](const std::string& path) {
           return MatchesPattern(path, pattern);
         });
}

absl::StatusOr<std::vector<WeightChoice>> ChooseWeights(
    const Registry& registry, const ModelGraph& graph,
    const std::vector<std::string>& roots, const WeightSelection& selection) {
  InitializerUses all_uses = FindInitializerUses(registry, graph, roots);
  std::vector<Verdict> verdicts = JudgeInitializers(graph, all_uses);
  const Quantization quantization(registry, graph);
  const ModulePaths modules(graph);
  std::vector<WeightChoice> choices;
  for (const Initializer& initializer : graph.initializers) {
    const Uses& uses = all_uses[initializer.name];
    auto& [trains, reason] = verdicts[choices.size()];
    if (const auto fixed = quantization.fixed.find(initializer.name);
        fixed != quantization.fixed.end()) {
      trains = false;
      reason = fixed->second;
    }
    choices.push_back({initializer.name, initializer.tensor.type(), trains,
                       std::move(reason),
                       trains ? NoteOnSharing(initializer.tensor, uses) : "",
                       // A constant is no module's weight.
                       trains ? PathsOf(initializer.name, uses, modules)
                              : std::vector<std::string>()});
  }
  FindTies(graph, choices);

  if (selection.train) {
    ABSL_RETURN_IF_ERROR(
        TrainOnly(graph, quantization, *selection.train, choices));
  }
  for (const std::string& pattern : selection.freeze) {
    ABSL_ASSIGN_OR_RETURN(std::vector<size_t> matches,
                          Match(choices, "freeze", pattern));
    for (size_t i : matches) {
      if (std::exchange(choices[i].trains, false)) choices[i].reason = "frozen";
    }
  }
  return choices;
}

std::vector<std::string> TrainedNames(
    const std::vector<WeightChoice>& choices) {
  std::vector<std::string> names;
  for (const WeightChoice& choice : choices) {
    if (choice.trains) names.push_back(choice.name);
  }
  return names;
}

void RecoverWeights(const Registry& registry, ModelGraph& graph,
                    const std::vector<std::string>& roots,
                    const WeightSelection& selection) {
  StoreConstantWeights(registry, graph, roots,
                       selection.train.value_or(std::vector<std::string>()));
  SeparateMergedWeights(registry, graph, roots);
}

}  // namespace benday
