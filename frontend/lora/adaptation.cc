#include "frontend/lora/adaptation.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "frontend/model_queries.h"
#include "frontend/trainable.h"
#include "frontend/weights/shared_weights.h"

namespace benday {
namespace {

constexpr int64_t kLargestRank = 1 << 14;

absl::Status Check(const LoRA& options) {
  if (options.rank < 1 || options.rank > kLargestRank) {
    return Invalid("LoRA's rank must be from 1 to ", kLargestRank, ", not ",
                   options.rank);
  }
  if (!std::isfinite(options.alpha) || options.alpha <= 0) {
    return Invalid("LoRA's alpha must be a positive number, not ",
                   options.alpha);
  }
  if (!options.adapter.empty() &&
      options != LoRA{.dropout = options.dropout, .adapter = options.adapter}) {
    return Invalid(
        "an adapter decides LoRA's rank, alpha and targets, so leave those "
        "out");
  }
  return absl::OkStatus();
}

bool Targets(const std::string& pattern, const std::string& layer) {
  return MatchesPattern(layer, pattern) ||
         MatchesPattern(layer, "*." + pattern);
}

// A layer's draws do not depend on which others have a branch.
absl::StatusOr<Branch> NewBranch(const LinearLayer& layer, int64_t in,
                                 const LoRA& options, int64_t seed) {
  Branch branch = {.scale = options.alpha / static_cast<double>(options.rank)};
  ABSL_ASSIGN_OR_RETURN(branch.down,
                        Tensor::Zeros({DType::kF32, {options.rank, in}}));
  ABSL_ASSIGN_OR_RETURN(
      branch.up, Tensor::Zeros({DType::kF32, {layer.out, options.rank}}));
  const std::string key = absl::StrCat(seed, " ", layer.name);
  std::seed_seq seeds(key.begin(), key.end());
  std::mt19937 random(seeds);
  const double bound = 1 / std::sqrt(static_cast<double>(in));
  for (float& element : branch.down.mutable_values<float>()) {
    element = static_cast<float>(
        (std::ldexp(static_cast<double>(random()), -31) - 1) * bound);
  }
  return branch;
}

std::string ModuleOf(const std::string& parameter) {
  return parameter.substr(0, parameter.rfind('.'));
}

}  // namespace

absl::StatusOr<Adaptation> Adaptation::Create(
    const Registry& registry, ModelGraph& graph, const LoRA& options,
    const std::vector<std::string>& roots, const std::string& scores,
    int64_t seed) {
  ABSL_RETURN_IF_ERROR(Check(options));
  Adaptation adaptation;
  adaptation.matrices_ = FindLinearMatrices(graph);
  std::erase_if(adaptation.matrices_, [](const LinearMatrix& matrix) {
    return matrix.is_applied_twice ||
           absl::StrContains(matrix.weight, kExportedMark);
  });
  adaptation.NameParameters(graph);
  adaptation.dropout_ = options.dropout;
  if (!options.adapter.empty()) {
    ABSL_ASSIGN_OR_RETURN(const PeftAdapter adapter,
                          ReadPeftAdapter(options.adapter));
    ABSL_RETURN_IF_ERROR(
        InContext(absl::StrCat("the adapter '", options.adapter,
                               "' is not for this model"),
                  adaptation.StartFrom(adapter, graph)));
    if (options.dropout == 0) adaptation.dropout_ = adapter.dropout;
  } else {
    std::set<std::string> unusual = GraphScope(graph).WeightsOfScores(scores);
    ABSL_ASSIGN_OR_RETURN(const std::vector<WeightChoice> choices,
                          ChooseWeights(registry, graph, roots));
    for (const WeightChoice& choice : choices) {  // Such as a Fourier basis.
      if (IsFloat(choice.type.dtype) && !choice.trains &&
          choice.copy_of.empty())
        unusual.insert(choice.name);
    }
    ABSL_RETURN_IF_ERROR(adaptation.StartAfresh(options, unusual, seed));
  }
  if (!(adaptation.dropout_ >= 0 && adaptation.dropout_ < 1)) {
    return Invalid("LoRA's dropout must be at least 0 and below 1, not ",
                   adaptation.dropout_);
  }
  return adaptation;
}

void Adaptation::NameParameters(const ModelGraph& graph) {
  for (const Initializer& stored : graph.initializers) {
    const std::string_view own = NameBeforeMerging(stored.name);
    if (IsFloat(stored.tensor.dtype()) &&
        (own.ends_with(".weight") || own.ends_with(".bias"))) {
      parameters_[std::string(own)] = {stored.name};
    }
  }
  for (const LinearMatrix& matrix : matrices_) {
    if (!matrix.is_float || matrix.layers.size() > 1) continue;
    parameters_[matrix.layers[0].name + ".weight"] = {matrix.weight,
                                                      !matrix.is_as_in_pytorch};
  }
}

absl::Status Adaptation::StartAfresh(const LoRA& options,
                                     const std::set<std::string>& unusual,
                                     int64_t seed) {
  const std::vector<std::string> patterns =
      options.targets.value_or(std::vector<std::string>());
  std::set<std::string> unmatched(patterns.begin(), patterns.end());
  std::vector<std::string> names;
  for (const LinearMatrix& matrix : matrices_) {
    for (const LinearLayer& layer : matrix.layers) {
      names.push_back(layer.name);
      bool is_target = !options.targets && !unusual.contains(matrix.weight);
      for (const std::string& pattern : patterns) {
        if (!Targets(pattern, layer.name)) continue;
        unmatched.erase(pattern);
        is_target = true;
      }
      if (!is_target) continue;
      ABSL_ASSIGN_OR_RETURN(branches_[layer.name],
                            NewBranch(layer, matrix.in, options, seed));
    }
  }
  if (!unmatched.empty()) {
    return Invalid("LoRA's targets have '", *unmatched.begin(),
                   "', which matches no linear layer; the model has ",
                   ListNames(names));
  }
  if (!branches_.empty()) return absl::OkStatus();
  if (names.empty())
    return Invalid("LoRA needs a linear layer, and the model has none");
  return Invalid("LoRA has no layer to adapt; name some of ", ListNames(names),
                 " in its targets");
}

absl::Status Adaptation::StartFrom(const PeftAdapter& adapter,
                                   ModelGraph& graph) {
  std::map<std::string, Shape> sizes;
  for (const LinearMatrix& matrix : matrices_) {
    for (const LinearLayer& layer : matrix.layers)
      sizes[layer.name] = {layer.out, matrix.in};
  }
  for (const auto& [layer, branch] : adapter.branches) {
    if (!sizes.contains(layer))
      return Invalid("the model has no linear layer '", layer, "'");
    if (const Shape own = {branch.up.shape()[0], branch.down.shape()[1]};
        own != sizes[layer]) {
      return Invalid("'", layer, "' is ", ShapeToString(sizes[layer]),
                     ", and not ", ShapeToString(own));
    }
  }
  branches_ = adapter.branches;
  for (const TensorMap* tensors : {&adapter.frozen, &adapter.whole}) {
    for (const auto& [name, tensor] : *tensors) {
      const auto found = parameters_.find(name);
      if (found == parameters_.end())
        return Invalid("the model has no weight of floats named '", name, "'");
      const auto& [initializer, is_transposed] = found->second;
      Tensor& stored =
          std::ranges::find(graph.initializers, initializer, &Initializer::name)
              ->tensor;
      ABSL_ASSIGN_OR_RETURN(const Tensor value,
                            is_transposed&& tensor.shape().size() == 2
                                ? Transposed(tensor)
                                : tensor);
      if (value.shape() != stored.shape()) {
        return Invalid("'", name, "' has shape ", ShapeToString(stored.shape()),
                       ", and not ", ShapeToString(value.shape()));
      }
      // In PEFT it would be a copy, and the other use would keep the old
      // values.
      if (tensors == &adapter.whole &&
          std::ranges::any_of(matrices_, [&](const LinearMatrix& matrix) {
            return matrix.weight == initializer && matrix.has_other_use;
          })) {
        return Unsupported("modules_to_save has '", ModuleOf(name),
                           "', whose weight is tied in the model");
      }
      ABSL_ASSIGN_OR_RETURN(stored, value.Cast(stored.dtype()));
      tensors == &adapter.whole ? whole_.push_back(initializer)
                                : replaced_.push_back(name);
    }
  }
  return absl::OkStatus();
}

absl::Status Adaptation::AddTo(Model& model) {
  ABSL_RETURN_IF_ERROR(AddBranches(model, matrices_, branches_, dropout_));
  for (auto& [layer, branch] : branches_) {
    for (Tensor* part : {&branch.down, &branch.up})
      *part = Tensor::Placeholder(part->type());
  }
  return absl::OkStatus();
}

std::vector<std::string> Adaptation::Weights() const {
  std::vector<std::string> names = whole_;
  for (const auto& [layer, branch] : branches_) {
    for (const std::string_view suffix : {kDownSuffix, kUpSuffix})
      names.push_back(absl::StrCat(layer, suffix));
  }
  return names;
}

absl::StatusOr<Branches> Adaptation::Present(const Reader& read) const {
  Branches present = branches_;
  for (auto& [layer, branch] : present) {
    ABSL_ASSIGN_OR_RETURN(branch.down, read(absl::StrCat(layer, kDownSuffix)));
    ABSL_ASSIGN_OR_RETURN(branch.up, read(absl::StrCat(layer, kUpSuffix)));
  }
  return present;
}

absl::Status Adaptation::MergeInto(Model& model, const Reader& read) const {
  ABSL_ASSIGN_OR_RETURN(const Branches present, Present(read));
  return MergeBranches(model, matrices_, present);
}

int64_t Adaptation::MergedBytes() const {
  constexpr int64_t kBytesOfNodes = 8192;
  int64_t bytes = 0;
  for (const LinearMatrix& matrix : matrices_) {
    for (const LinearLayer& layer : matrix.layers) {
      const auto found = branches_.find(layer.name);
      if (found == branches_.end()) continue;
      // A copy in f32, or else halves that become that.
      const int64_t merged =
          matrix.in * layer.out * (matrix.has_other_use ? 4 : 2);
      bytes += kBytesOfNodes + (matrix.is_float ? merged
                                                : found->second.down.bytes() +
                                                      found->second.up.bytes());
    }
  }
  return bytes;
}

absl::StatusOr<std::set<std::string>> Adaptation::WholeModules(
    const std::vector<std::string>& trained) const {
  std::set<std::string> left(trained.begin(), trained.end());
  for (const std::string& name : Weights()) left.erase(name);
  left.insert(whole_.begin(), whole_.end());
  const std::set<std::string> others = left;
  std::set<std::string> modules;
  for (const auto& [name, parameter] : parameters_) {
    if (!others.contains(parameter.initializer)) continue;
    left.erase(parameter.initializer);
    // PEFT takes "classifier" to mean "pre_classifier" too.
    for (const auto& [alike, unused] : parameters_) {
      if (ModuleOf(alike).ends_with(ModuleOf(name)))
        modules.insert(ModuleOf(alike));
    }
  }
  if (left.empty()) return modules;
  return Unsupported("'", *left.begin(),
                     "' trains, but is no module's weight or bias, so an "
                     "adapter cannot hold it; use export");
}

absl::Status Adaptation::Save(const std::string& folder,
                              const std::vector<std::string>& trained,
                              const Reader& read) const {
  PeftAdapter adapter = {.dropout = dropout_};
  ABSL_ASSIGN_OR_RETURN(adapter.branches, Present(read));
  ABSL_ASSIGN_OR_RETURN(const std::set<std::string> modules,
                        WholeModules(trained));
  for (const auto& [name, parameter] : parameters_) {
    const bool is_whole = modules.contains(ModuleOf(name));
    if (!is_whole && std::ranges::count(replaced_, name) == 0) continue;
    ABSL_ASSIGN_OR_RETURN(Tensor value, read(parameter.initializer));
    const auto matrix = std::ranges::find(matrices_, parameter.initializer,
                                          &LinearMatrix::weight);
    if (is_whole && matrix != matrices_.end()) {
      if (matrix->has_other_use) {
        return Unsupported("'", name,
                           "' is tied, and PEFT would load it for only one of "
                           "its uses; use export");
      }
      ABSL_ASSIGN_OR_RETURN(
          value, Merged(value, *matrix, adapter.branches, /*gain=*/1));
      adapter.branches.erase(ModuleOf(name));
    }
    ABSL_ASSIGN_OR_RETURN((is_whole ? adapter.whole : adapter.frozen)[name],
                          parameter.is_transposed ? Transposed(value) : value);
  }
  if (adapter.branches.empty() ||
      std::ranges::any_of(modules, [&](const std::string& module) {
        return adapter.branches.contains(module);
      })) {
    return Unsupported(
        "an adapter cannot hold a layer's branch beside its own weights; use "
        "export");
  }
  return WritePeftAdapter(adapter, folder);
}

}  // namespace benday
