#include "frontend/weights/default_weights.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/weights/fixed_filters.h"
#include "frontend/weights/initializer_traits.h"
#include "frontend/weights/pytorch_marks.h"

namespace benday {
namespace {

using Kind = InitializerUse::Kind;
using Mark = PyTorchMarks::Mark;
using Uses = std::vector<InitializerUse>;

constexpr char kExportersConstant[] = "a constant of the exporter's";
constexpr char kWrittenScalar[] = "a scalar that does not look learned";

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

// What it is, if its values show that it was designed. Otherwise empty.
std::string_view DesignOf(const Tensor& values, const InitializerUse& use) {
  if (IsPositionTable(values)) return "a fixed table of positions";
  if (IsFourierBasis(values)) return "a Fourier basis";
  if (IsFilterBank(values)) return "a bank of fixed filters";
  if (use.of_softmax && IsRamp(values)) return "the positions of bins";
  return "";
}

// A product with a constant zero would be pointless.
bool StartsAtZero(const Tensor& values, const InitializerUse& use) {
  const bool multiplies =
      use.role == InputRole::kMatrix || use.role == InputRole::kFilter;
  return multiplies && IsUniform(values) && values.DoubleAt(0) == 0;
}

// Why a tensor that has a gradient should not follow it; empty if it should.
std::string_view ReasonToKeep(const Initializer& initializer,
                              const InitializerUse& first, Mark mark,
                              bool pretrained) {
  const Kind use = first.kind;
  const Tensor& values = initializer.tensor;
  const NameKind name = ClassifyName(initializer.name);
  const bool made_up =
      name == NameKind::kGenerated || name == NameKind::kConstant;
  if (use == Kind::kDeclared) return "";
  // A parameter may have been frozen, which only its values can show.
  if (mark == Mark::kParameter)
    return values.size() > 1 ? DesignOf(values, first) : "";
  if (mark == Mark::kBuffer) return "a buffer, as the exporter recorded";
  const bool learned_scalar =
      values.size() == 1 && use != Kind::kPreprocessing &&
      IsLearnedScalar(initializer.name, values, mark == Mark::kEither);
  if (learned_scalar) return "";
  if (values.shape().empty()) return kWrittenScalar;
  if (use == Kind::kLearned || StartsAtZero(values, first)) return "";
  if (name == NameKind::kBuffer) return "a buffer, by its name";
  if (const std::string_view design = DesignOf(values, first);
      !design.empty()) {
    return design;
  }
  // A layer's own weight may start so, as one that upsamples does.
  const bool may_be_fixed =
      use == Kind::kOperand
          ? name != NameKind::kParameter
          : values.shape().size() > 2 && !initializer.name.ends_with("weight");
  if (may_be_fixed && IsSymmetricFilter(values) && !IsMask(values)) {
    return "a window or a fixed filter";
  }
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
  if (use == Kind::kOperand && values.size() == 1) return kWrittenScalar;
  if (use == Kind::kOperand && name == NameKind::kConstant) {
    return kExportersConstant;
  }
  if (name == NameKind::kFolded && IsRegular(values) &&
      (!IsFreshVector(values) || (pretrained && use == Kind::kBias))) {
    return kExportersConstant;
  }
  return "";
}

Verdict Decide(const Initializer& initializer, const Uses& uses, Mark mark,
               bool pretrained) {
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
      ReasonToKeep(initializer, *use, mark, pretrained);
  return {reason.empty(),
          reason.empty() ? use->description : std::string(reason)};
}

}  // namespace

std::vector<Verdict> JudgeInitializers(const ModelGraph& graph,
                                       const InitializerUses& uses) {
  const bool pretrained = HasTrainedScale(graph);
  const PyTorchMarks marks(graph);
  std::vector<Verdict> verdicts;
  verdicts.reserve(graph.initializers.size());
  for (const Initializer& initializer : graph.initializers) {
    const auto its = uses.find(initializer.name);
    verdicts.push_back(Decide(initializer,
                              its != uses.end() ? its->second : Uses(),
                              marks.Of(initializer.name), pretrained));
  }
  return verdicts;
}

}  // namespace benday
