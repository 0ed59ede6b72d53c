#include "frontend/trainer/setup.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/decoders/decoder_inputs.h"
#include "frontend/inference_form.h"
#include "frontend/model_queries.h"
#include "frontend/rows/parts.h"
#include "frontend/trainer/non_finite.h"
#include "frontend/weights/frozen_weights.h"
#include "frontend/weights/quantization.h"
#include "frontend/weights/shared_weights.h"
#include "models/hub/weight_files.h"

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

absl::Status Choose(const Registry& registry, const ModelGraph& graph,
                    const ModelWithLoss& source, const TrainerOptions& options,
                    Setup& setup) {
  WeightSelection selection = options.weights;
  if (setup.adaptation && !selection.train) {
    selection.train = setup.adaptation->Weights();
    selection.train->insert(selection.train->end(), source.new_weights.begin(),
                            source.new_weights.end());
  }
  ABSL_ASSIGN_OR_RETURN(
      setup.choices,
      ChooseWeights(registry, graph, {source.loss.loss}, selection));
  for (WeightChoice& choice : setup.choices) {
    if (setup.adaptation && !options.weights.train &&
        choice.reason == kNotListed)
      choice.reason = "frozen by LoRA";
  }
  if (!TrainedNames(setup.choices).empty()) return absl::OkStatus();
  if (!options.num_classes && !Quantization(registry, graph).fixed.empty() &&
      options.weights.freeze.empty()) {
    return Invalid(
        "there is nothing to train: the model's weights are all quantised, and "
        "so frozen; ",
        "LoRA gives it branches, and num_classes a new last layer");
  }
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

// Leaves placeholders. With `sharing`, takes only what that graph has too.
TensorMap Take(ModelGraph& graph, const std::set<std::string>& names,
               const ModelGraph* sharing = nullptr) {
  TensorMap taken;
  for (Initializer& stored : graph.initializers) {
    if (!names.contains(stored.name) ||
        (sharing != nullptr &&
         sharing->FindInitializer(stored.name)->tensor.data() !=
             stored.tensor.data())) {
      continue;
    }
    taken[stored.name] =
        std::exchange(stored.tensor, Tensor::Placeholder(stored.tensor.type()));
  }
  return taken;
}

// Leaves placeholders in every graph, since the session would copy a tensor
// that one of them still shared, or could not pack it.
absl::Status MoveWeights(ModelWithLoss& source, ModelGraph& graph,
                         const TrainerOptions& options, Setup& setup) {
  std::map<std::string, VariableKind> kinds;
  for (const std::string& name : LargeInitializers(graph))
    kinds[name] = VariableKind::kFrozen;
  for (const std::string& name : setup.statistics)
    kinds[name] = VariableKind::kStatistic;
  for (const std::string& name : TrainedNames(setup.choices))
    kinds[name] = VariableKind::kWeight;
  std::set<std::string> copies;
  for (const WeightChoice& choice : setup.choices) {
    const auto original = kinds.find(choice.copy_of);
    if (original == kinds.end() || original->second == VariableKind::kFrozen)
      continue;
    JoinTie(graph, choice);
    kinds.erase(choice.name);
    copies.insert(choice.name);
  }
  const auto names = std::views::keys(kinds);
  const std::set<std::string> moved(names.begin(), names.end());
  Take(source.model.graph, moved);

  if (source.before_classifier)
    Take(source.before_classifier->graph, moved, &graph);
  Take(setup.exported.graph, moved);
  Take(setup.exported.graph, copies);

  for (auto& [name, value] : Take(graph, moved)) {
    if (kinds[name] == VariableKind::kFrozen) {
      ABSL_RETURN_IF_ERROR(AddFrozen(*setup.session, name, std::move(value)));
      continue;
    }
    if (!options.keep_halves) {
      ABSL_ASSIGN_OR_RETURN(value, value.Cast(MasterType(value.dtype())));
    }
    ABSL_RETURN_IF_ERROR(
        setup.session->AddVariable(name, std::move(value), kinds[name]));
  }
  return absl::OkStatus();
}

absl::Status WidenTrained(ModelGraph& graph, Setup& setup) {
  std::set<std::string> names;
  for (WeightChoice& choice : setup.choices) {
    if (!choice.trains) continue;
    names.insert(choice.name);
    choice.type.dtype = MasterType(choice.type.dtype);
  }
  for (Initializer& stored : graph.initializers) {
    if (!names.contains(stored.name)) continue;
    ABSL_ASSIGN_OR_RETURN(
        stored.tensor, stored.tensor.Cast(MasterType(stored.tensor.dtype())));
  }
  for (Initializer& stored : setup.exported.graph.initializers) {
    if (names.contains(stored.name))
      stored.tensor = Tensor::Placeholder(
          {MasterType(stored.tensor.dtype()), stored.tensor.shape()});
  }
  return absl::OkStatus();
}

decltype(Setup::needs) NeedsOf(Model model, const Loss& loss) {
  if (PredictsTokens(loss)) FillDecoderInputs(model);
  decltype(Setup::needs) needs;
  for (const std::string& output : NamesOf(model.graph.outputs)) {
    needs.emplace_back(output, model.graph.InputsNeededFor({output}));
  }
  return needs;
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
    RecoverWeights(registry, model.graph, RootsOf(source), options.weights);
  }
  if (options.lora) {
    ABSL_ASSIGN_OR_RETURN(
        setup->adaptation,
        Adaptation::Create(registry, model.graph, *options.lora,
                           RootsOf(source), source.output,
                           options.session.seed));
  }
  setup->exported = InferenceForm(model);
  if (setup->adaptation) ABSL_RETURN_IF_ERROR(setup->adaptation->AddTo(model));
  setup->needs = NeedsOf(setup->exported, options.loss);
  setup->loss = source.loss;
  setup->output = source.output;
  model = Joined(std::move(model), source.added);
  if (stored_weights == nullptr) {
    ABSL_RETURN_IF_ERROR(
        Choose(registry, model.graph, source, options, *setup));
  } else {
    for (const Initializer& stored : model.graph.initializers) {
      setup->choices.push_back(
          {stored.name, stored.tensor.type(),
           std::ranges::count(*stored_weights, stored.name) > 0,
           "as in the checkpoint"});
    }
  }
  ABSL_RETURN_IF_ERROR(PlanTraining(registry, source.loss, options, *setup));

  setup->statistics = RunningStatistics(model.graph);
  if (model.metadata.contains(hub::kWidensKey) && !options.keep_halves) {
    ABSL_RETURN_IF_ERROR(WidenTrained(model.graph, *setup));
  }
  ABSL_RETURN_IF_ERROR(MoveWeights(source, model.graph, options, *setup));
  if (PredictsTokens(options.loss)) FillDecoderInputs(model);
  AddOptionalInput(model.graph, kRealRows, Tensor::Scalar(DType::kBool, 1));
  if (const std::vector<std::string> counts = source.loss.Counts();
      !counts.empty()) {
    IgnoreFiller(model.graph, counts[0]);
  }
  if (options.session.communicator != nullptr) {
    AddOptionalInput(model.graph, kHasRows, Tensor::Scalar(DType::kF64, 0));
  }
  setup->models = std::make_unique<StepModels>(
      registry, *setup->session, std::move(model), source.loss.loss);
  return setup;
}

absl::StatusOr<TrainerIdentity> Setup::Identity() {
  if (identity) return *identity;
  ModelGraph graph = models->training().model->graph;
  ABSL_RETURN_IF_ERROR(FillFrozen(*session, graph));
  return identity.emplace(Identify(graph, training));
}

TensorMap Setup::StateTypes() const {
  TensorMap types;
  for (const auto& [name, spec] : session->variables()) {
    if (spec.info.kind != VariableKind::kFrozen)
      types[name] = Tensor::Placeholder(spec.type);
  }
  return types;
}

absl::StatusOr<Model> Setup::Exported(int64_t steps) const {
  const TensorMap variables = StateTypes();
  Model model = exported;
  ABSL_RETURN_IF_ERROR(FillFrozen(*session, model.graph));
  std::map<std::string_view, std::string_view> sources;
  for (const WeightChoice& choice : choices) {
    sources[choice.name] =
        choice.copy_of.empty() ? choice.name : choice.copy_of;
  }
  for (Initializer& stored : model.graph.initializers) {
    const std::string_view source = sources[stored.name];
    if (!variables.contains(source)) continue;
    ABSL_ASSIGN_OR_RETURN(const Tensor value, session->ReadVariable(source));
    ABSL_ASSIGN_OR_RETURN(stored.tensor, value.Cast(stored.tensor.dtype()));
    ABSL_RETURN_IF_ERROR(CheckFiniteToWrite(stored.name, stored.tensor, steps));
    if (source == stored.name) continue;
    ABSL_ASSIGN_OR_RETURN(stored.tensor, Transposed(stored.tensor));
  }
  if (adaptation)
    ABSL_RETURN_IF_ERROR(adaptation->MergeInto(model, Reader(steps)));
  return model;
}

Adaptation::Reader Setup::Reader(int64_t steps) const {
  return [this, steps, variables = session->variables()](
             const std::string& name) -> absl::StatusOr<Tensor> {
    if (!variables.contains(name))
      return models->training().model->graph.FindInitializer(name)->tensor;
    ABSL_ASSIGN_OR_RETURN(Tensor value, session->ReadVariable(name));
    ABSL_RETURN_IF_ERROR(CheckFiniteToWrite(name, value, steps));
    return value;
  };
}

}  // namespace benday
