#include "frontend/trainable.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/inference_form.h"
#include "frontend/initializer_traits.h"
#include "frontend/initializer_uses.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

using Kind = InitializerUse::Kind;
using Uses = std::vector<InitializerUse>;

constexpr char kExportersConstant[] = "a constant of the exporter's";

const InitializerUse* FindUse(const Uses& uses, Kind kind) {
  const auto use = std::ranges::find(uses, kind, &InitializerUse::kind);
  return use == uses.end() ? nullptr : &*use;
}

// What an untrained scale or bias holds.
bool IsFreshVector(const Tensor& tensor) {
  return std::ranges::max(tensor.shape()) == tensor.size() &&
         IsUniform(tensor) &&
         (tensor.DoubleAt(0) == 0 || tensor.DoubleAt(0) == 1);
}

// Scales start out uniform, so one that is not shows that the model has been
// trained, which leaves no bias at zero.
bool HasTrainedScale(const ModelGraph& graph) {
  return std::ranges::any_of(graph.initializers, [](const Initializer& one) {
    return one.name.ends_with("weight") && one.tensor.shape().size() == 1 &&
           !IsUniform(one.tensor);
  });
}

// Why a tensor that has a gradient should not follow it; empty if it should.
std::string_view ReasonToKeep(const Initializer& initializer, Kind use,
                              bool pretrained) {
  const Tensor& values = initializer.tensor;
  const NameKind name = ClassifyName(initializer.name);
  const bool made_up =
      name == NameKind::kGenerated || name == NameKind::kConstant;
  if (values.shape().empty()) return "a scalar";
  if (use == Kind::kLearned) return "";
  if (name == NameKind::kBuffer) return "a buffer, by its name";
  if (IsPositionTable(values)) return "a fixed table of positions";
  if (use == Kind::kAffine && !pretrained && IsFreshVector(values)) return "";
  if (made_up && IsRegular(values)) return kExportersConstant;
  if (use == Kind::kWeight || use == Kind::kAffine) return "";

  // In arithmetic, anything may turn up.
  if (IsMask(values) &&
      (name != NameKind::kParameter || values.shape().size() > 1)) {
    return "a mask";
  }
  if (name == NameKind::kParameter) return "";
  if (use == Kind::kPreprocessing) return "normalises an input";
  if (use == Kind::kOperand && values.size() == 1) return "a scalar";
  if (use == Kind::kOperand && name == NameKind::kConstant) {
    return kExportersConstant;
  }
  if (name == NameKind::kFolded && IsRegular(values) &&
      (!IsFreshVector(values) || (pretrained && use == Kind::kBias))) {
    return kExportersConstant;
  }
  return "";
}

std::pair<bool, std::string> Decide(const Initializer& initializer,
                                    const Uses& uses, bool pretrained) {
  const Tensor& values = initializer.tensor;
  if (!IsFloat(values.dtype())) return {false, "not floating-point"};
  if (values.size() == 0) return {false, "empty"};
  if (const InitializerUse* use = FindUse(uses, Kind::kStatistic)) {
    return {false, use->description};
  }
  const auto use = std::ranges::min_element(uses, {}, &InitializerUse::kind);
  if (use == uses.end() || use->kind == Kind::kUnreached) {
    return {false, "the loss does not depend on it"};
  }
  if (use->kind == Kind::kSetting) return {false, use->description};
  const std::string_view reason =
      ReasonToKeep(initializer, use->kind, pretrained);
  return {reason.empty(),
          reason.empty() ? use->description : std::string(reason)};
}

// Exporters store equal tensors once, which suits a tie but not an accident.
std::string NoteOnSharing(const Tensor& values, const Uses& uses) {
  const int64_t count = std::ranges::count_if(
      uses, [](const InitializerUse& use) { return use.kind <= Kind::kBias; });
  if (count > 0 && FindUse(uses, Kind::kStatistic) != nullptr) {
    return "also a weight: the exporter probably merged equal tensors";
  }
  if (count < 2 || values.size() == 0) return "";
  return absl::StrCat("used in ", count, " places",
                      IsUniform(values)
                          ? ": the exporter probably merged equal parameters, "
                            "which now train as one"
                          : ", and trains as one tied weight");
}

void NoteSplitTies(const ModelGraph& graph,
                   std::vector<WeightChoice>& choices) {
  // By the bits of the first element, which a transposition leaves in place.
  std::map<uint64_t, std::vector<size_t>> by_corner;
  for (size_t i = 0; i < choices.size(); ++i) {
    const Tensor& matrix = graph.initializers[i].tensor;
    if (!choices[i].trains || choices[i].type.rank() != 2 ||
        IsUniform(matrix)) {
      continue;
    }
    std::vector<size_t>& matrices =
        by_corner[std::bit_cast<uint64_t>(matrix.DoubleAt(0))];
    for (size_t other : matrices) {
      if (LooksTransposed(matrix, graph.initializers[other].tensor)) {
        choices[i].note = absl::StrCat(
            "the transpose of '", choices[other].name,
            "': the exporter probably split a tied weight, whose two copies "
            "now train apart");
        break;
      }
    }
    matrices.push_back(i);
  }
}

// The positions of the choices that `pattern` matches.
absl::StatusOr<std::vector<size_t>> Match(
    const std::vector<WeightChoice>& choices, std::string_view option,
    const std::string& pattern) {
  std::vector<size_t> matches;
  std::vector<std::string> floats;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (MatchesPattern(choices[i].name, pattern)) matches.push_back(i);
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
                       const std::vector<std::string>& patterns,
                       std::vector<WeightChoice>& choices) {
  const std::vector<std::string> statistics = RunningStatistics(graph);
  const auto can_train = [&](const WeightChoice& choice) {
    return IsFloat(choice.type.dtype) &&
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
    choices[i].reason = choices[i].trains ? "listed in train" : "not in train";
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<WeightChoice>> ChooseWeights(
    const ModelGraph& graph, const std::vector<std::string>& roots,
    const WeightSelection& selection) {
  InitializerUses all_uses = FindInitializerUses(graph, roots);
  const bool pretrained = HasTrainedScale(graph);
  std::vector<WeightChoice> choices;
  for (const Initializer& initializer : graph.initializers) {
    const Uses& uses = all_uses[initializer.name];
    auto [trains, reason] = Decide(initializer, uses, pretrained);
    const bool noteworthy =
        trains || FindUse(uses, Kind::kStatistic) != nullptr;
    choices.push_back(
        {initializer.name, initializer.tensor.type(), trains, std::move(reason),
         noteworthy ? NoteOnSharing(initializer.tensor, uses) : ""});
  }
  NoteSplitTies(graph, choices);

  if (selection.train) {
    ABSL_RETURN_IF_ERROR(TrainOnly(graph, *selection.train, choices));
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

}  // namespace benday
