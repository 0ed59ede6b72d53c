#include "frontend/setup.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/inference_form.h"
#include "frontend/model_queries.h"
#include "frontend/non_finite.h"
#include "frontend/parts.h"
#include "frontend/quantization.h"

namespace benday {
namespace {

Model Joined(Model model, const Model& added) {
  ModelGraph& graph = model.graph;
  graph.nodes.insert(graph.nodes.end(), added.graph.nodes.begin(),
                     added.graph.nodes.end());
  graph.inputs.insert(graph.inputs.end(), added.graph.inputs.begin(),
                      added.graph.inputs.end());
  graph.initializers.insert(graph.initializers.end(),
                            added.graph.initializers.begin(),
                            added.graph.initializers.end());
  model.opsets.insert(added.opsets.begin(), added.opsets.end());
  return model;
}

// The model's own tensors that the loss reads.
std::vector<std::string> RootsOf(const ModelWithLoss& source) {
  std::vector<std::string> roots = {source.loss.loss};
  for (const ModelNode& node : source.added.graph.nodes) {
    roots.insert(roots.end(), node.inputs.begin(), node.inputs.end());
  }
  return roots;
}

std::vector<std::string> PatternsOf(const TrainerOptions& options) {
  std::vector<std::string> patterns =
      options.weights.train.value_or(std::vector<std::string>());
  for (const Override& entry : options.optimizer.overrides) {
    if (entry.must_match) patterns.push_back(entry.pattern);
  }
  return patterns;
}

absl::Status Choose(const ModelGraph& graph, const std::string& loss,
                    const TrainerOptions& options, Setup& setup) {
  ABSL_ASSIGN_OR_RETURN(setup.choices,
                        ChooseWeights(graph, {loss}, options.weights));
  ABSL_RETURN_IF_ERROR(CheckNotQuantized(graph, loss,
                                         TrainedNames(setup.choices),
                                         options.weights.train.has_value()));
  setup.ties = FindTies(graph, PatternsOf(options), setup.choices);
  if (!TrainedNames(setup.choices).empty()) return absl::OkStatus();
  return Invalid(
      "there is nothing to train: each of the model's ", setup.choices.size(),
      " initializers is frozen or does not ",
      "look like a weight that the loss depends on; `benday inspect` ",
      "says why, and `train` selects them by name");
}

absl::Status PlanTraining(const Registry& registry, const LossTensors& loss,
                          const TrainerOptions& options, Setup& setup) {
  Optimizer optimizer = options.optimizer;
  if (options.clip_value) optimizer.values[kClipValue] = *options.clip_value;
  ABSL_ASSIGN_OR_RETURN(GroupedWeights grouped,
                        GroupWeights(registry, optimizer, setup.choices));
  setup.rates = std::make_unique<LearningRates>(std::move(grouped.rates));
  setup.training = {
      .loss = loss.loss,
      .groups = std::move(grouped.groups),
      .optimizer = optimizer.name,
      .mean = !std::holds_alternative<OutputGradients>(options.loss),
      .part_weight = loss.count};
  const std::vector<std::string> weights = TrainedNames(setup.choices);
  if (options.clip_norm) {  // The epsilon is PyTorch's.
    setup.training.clip_groups = {{weights, *options.clip_norm, 1e-6}};
  }
  if (options.clip_tensor_norm) {
    for (const std::string& name : weights) {
      setup.training.clip_groups.push_back({{name}, *options.clip_tensor_norm});
    }
  }
  return absl::OkStatus();
}

// Leaves placeholders.
TensorMap Take(ModelGraph& graph, const std::set<std::string>& names) {
  TensorMap taken;
  for (Initializer& stored : graph.initializers) {
    if (!names.contains(stored.name)) continue;
    taken[stored.name] =
        std::exchange(stored.tensor, Tensor::Placeholder(stored.tensor.type()));
  }
  return taken;
}

void AddOptionalInput(ModelGraph& graph, const char* name, Tensor otherwise) {
  graph.inputs.push_back({name, otherwise.dtype()});
  graph.initializers.push_back({name, std::move(otherwise)});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Setup>> Setup::Create(
    const Registry& registry, ModelWithLoss& source,
    const TrainerOptions& options,
    const std::vector<std::string>* stored_weights) {
  auto setup = std::make_unique<Setup>();
  SessionOptions session = options.session;
  if (options.keep_halves) session.disabled_passes.emplace_back("widen_halves");
  ABSL_ASSIGN_OR_RETURN(setup->session,
                        Session::Create(registry, std::move(session)));

  Model model = source.model;
  setup->has_stored_weights = stored_weights != nullptr;
  if (stored_weights == nullptr) {
    RecoverWeights(model.graph, RootsOf(source), options.weights);
  }
  setup->exported = InferenceForm(model);
  model = Joined(std::move(model), source.added);
  if (stored_weights == nullptr) {
    ABSL_RETURN_IF_ERROR(
        Choose(model.graph, source.loss.loss, options, *setup));
  } else {
    for (const Initializer& stored : model.graph.initializers) {
      setup->choices.push_back(
          {stored.name, stored.tensor.type(),
           std::ranges::count(*stored_weights, stored.name) > 0,
           "as in the checkpoint"});
    }
  }
  ABSL_RETURN_IF_ERROR(PlanTraining(registry, source.loss, options, *setup));
  JoinTies(model.graph, setup->ties);

  setup->statistics = RunningStatistics(model.graph);
  std::set<std::string> moved(setup->statistics.begin(),
                              setup->statistics.end());
  for (std::string& name : TrainedNames(setup->choices)) {
    moved.insert(std::move(name));
  }
  // The session would copy a tensor that another model still shares.
  Take(source.model.graph, moved);
  for (const Tie& tie : setup->ties) moved.insert(tie.copy);
  Take(setup->exported.graph, moved);
  for (auto& [name, value] : Take(model.graph, moved)) {
    if (!options.keep_halves) {
      ABSL_ASSIGN_OR_RETURN(value, value.Cast(MasterType(value.dtype())));
    }
    ABSL_RETURN_IF_ERROR(setup->session->AddVariable(name, std::move(value)));
  }

  AddOptionalInput(model.graph, kRealRows, Tensor::Scalar(DType::kBool, 1));
  if (source.is_stock) IgnoreFiller(model.graph, source.loss.loss);
  if (options.session.communicator != nullptr) {
    AddOptionalInput(model.graph, kHasRows, Tensor::Scalar(DType::kF64, 0));
  }
  setup->models = std::make_unique<StepModels>(
      registry, *setup->session, std::move(model), source.loss.loss);
  return setup;
}

TrainerIdentity Setup::Identity() {
  return Identify(models->training().model->graph, training);
}

absl::StatusOr<Model> Setup::Exported(int64_t steps) const {
  const TensorMap variables = session->VariableTypes();
  Model model = exported;
  for (Initializer& stored : model.graph.initializers) {
    const auto tie = std::ranges::find(ties, stored.name, &Tie::copy);
    if (tie == ties.end() && !variables.contains(stored.name)) continue;
    ABSL_ASSIGN_OR_RETURN(
        const Tensor value,
        session->ReadVariable(tie != ties.end() ? tie->source : stored.name));
    ABSL_ASSIGN_OR_RETURN(stored.tensor, value.Cast(stored.tensor.dtype()));
    ABSL_RETURN_IF_ERROR(CheckFiniteToWrite(stored.name, stored.tensor, steps));
    if (tie == ties.end()) continue;
    ABSL_ASSIGN_OR_RETURN(stored.tensor, Transposed(stored.tensor));
  }
  return model;
}

}  // namespace benday
