// The members of Trainer that make one.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/model/model_builder.h"
#include "frontend/classifier.h"
#include "frontend/inference_form.h"
#include "frontend/model_queries.h"
#include "frontend/trainer.h"

namespace benday {
namespace {

constexpr int64_t kMaxReplicas = 1024;

Tensor TakeTensor(Initializer& initializer) {
  return std::exchange(initializer.tensor,
                       Tensor::Placeholder(initializer.tensor.type()));
}

absl::StatusOr<std::string> ChooseOutput(const ModelGraph& graph,
                                         const std::string& output) {
  if (output.empty()) {
    // A classifier may give the class first, which has no gradient.
    for (const ValueInfo& info : graph.outputs) {
      if (IsFloat(info.dtype.value_or(DType::kF32))) return info.name;
    }
    return graph.outputs.empty() ? std::string() : graph.outputs[0].name;
  }
  if (HasTensor(graph, output)) return output;
  return Invalid("the model has no output '", output, "'; it has ",
                 ListNames(NamesOf(graph.outputs)));
}

absl::Status CheckClipping(const TrainerOptions& options) {
  int given = 0;
  for (const auto& [name, bound] :
       {std::pair("clip_norm", options.clip_norm),
        std::pair("clip_tensor_norm", options.clip_tensor_norm),
        std::pair("clip_value", options.clip_value)}) {
    if (!bound) continue;
    if (!std::isfinite(*bound) || *bound <= 0) {
      return Invalid(name, " must be a positive number, not ", *bound);
    }
    if (++given > 1) {
      return Invalid("give only one of clip_norm, clip_tensor_norm and ",
                     "clip_value");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(
    const Registry& registry, Model model, const TrainerOptions& options) {
  std::unique_ptr<Trainer> trainer(new Trainer(registry));
  if (const auto& ranks = options.session.communicator;
      ranks != nullptr && ranks->size() > 1) {
    trainer->ranks_ = ranks;
  }
  ABSL_RETURN_IF_ERROR(trainer->Together(
      [&] { return trainer->Build(std::move(model), options); }));
  return trainer;
}

absl::Status Trainer::ChooseStrategy(const TrainerOptions& options) {
  if (options.accumulate < 1) {
    return Invalid("accumulate must be at least 1, not ", options.accumulate);
  }
  if (options.replicas < 1 || options.replicas > kMaxReplicas) {
    return Invalid("replicas must be from 1 to ", kMaxReplicas, ", not ",
                   options.replicas);
  }
  if (options.strategy.parts() != 1 || options.strategy.distributed) {
    return Invalid("a Trainer's parts are set by accumulate and replicas");
  }
  if (options.shard_optimizer && options.replicas == 1 &&
      options.session.communicator == nullptr) {
    return Invalid("shard_optimizer needs a distributed run, or replicas");
  }
  strategy_ = options.strategy;
  strategy_.micro_batches = options.accumulate;
  strategy_.replicas = static_cast<int>(options.replicas);
  strategy_.optimizer_state.sharded |= options.shard_optimizer;
  ABSL_RETURN_IF_ERROR(strategy_.Validate());
  if (ranks_ == nullptr) return absl::OkStatus();
  // The replicas of one process take turns, just as its micro-batches do.
  strategy_.micro_batches *= options.replicas;
  strategy_.replicas = ranks_->size();
  strategy_.distributed = true;
  return strategy_.Validate();
}

absl::Status Trainer::Build(Model model, const TrainerOptions& options) {
  ABSL_RETURN_IF_ERROR(ChooseStrategy(options));
  if (options.memory_budget.value_or(1) < 1) {
    return Invalid("memory_budget must be a positive number of bytes");
  }
  ABSL_RETURN_IF_ERROR(CheckClipping(options));
  SessionOptions session = options.session;
  session.communicator = ranks_;
  if (options.keep_halves) session.disabled_passes.emplace_back("widen_halves");
  ABSL_ASSIGN_OR_RETURN(session_,
                        Session::Create(registry_, std::move(session)));
  ABSL_ASSIGN_OR_RETURN(model, Extend(std::move(model), options));
  ABSL_RETURN_IF_ERROR(Prepare(std::move(model), options));
  return ranks_ != nullptr ? CompareWithOtherRanks(options) : absl::OkStatus();
}

// Adds the classifier, which is exported, and then the loss, which is not.
absl::StatusOr<Model> Trainer::Extend(Model model,
                                      const TrainerOptions& options) {
  ABSL_ASSIGN_OR_RETURN(output_, ChooseOutput(model.graph, options.output));
  ABSL_ASSIGN_OR_RETURN(Loss loss, ResolveLoss(model.graph, options.loss));
  if (std::holds_alternative<std::string>(loss) &&
      (options.num_classes || !options.output.empty())) {
    return Invalid("the loss is a tensor of the model, so neither output nor ",
                   "num_classes can apply to it");
  }
  if (options.num_classes) {
    ABSL_ASSIGN_OR_RETURN(
        output_, AddClassifier(registry_, model, output_, *options.num_classes,
                               options.session.seed));
  }
  exported_ = InferenceForm(model);
  std::vector<std::string> outputs = NamesOf(model.graph.outputs);
  for (const std::string& output : outputs) {
    needs_.emplace_back(output, exported_.graph.InputsNeededFor({output}));
  }
  if (!options.output.empty()) outputs = {output_};

  ModelBuilder builder(std::move(model));
  ABSL_RETURN_IF_ERROR(AddLoss(builder, loss, outputs));
  return std::move(builder).Build();
}

absl::Status Trainer::AddLoss(ModelBuilder& builder, const Loss& loss,
                              const std::vector<std::string>& outputs) {
  if (const auto* name = std::get_if<std::string>(&loss)) {
    loss_.loss = *name;
  } else if (const auto* stock = std::get_if<StockLoss>(&loss)) {
    stock_loss_ = *stock;
    ABSL_ASSIGN_OR_RETURN(loss_, AddStockLoss(builder, *stock, output_));
  } else if (const auto* gradients = std::get_if<OutputGradients>(&loss)) {
    ABSL_ASSIGN_OR_RETURN(loss_.loss,
                          AddOutputGradients(builder, *gradients, outputs));
  } else {
    ABSL_ASSIGN_OR_RETURN(loss_.loss,
                          std::get<LossFunction>(loss)(builder, outputs));
    if (!HasTensor(builder.model().graph, loss_.loss)) {
      return Invalid("the loss function returned '", loss_.loss,
                     "', which is no tensor of the model");
    }
  }
  return absl::OkStatus();
}

absl::Status Trainer::Prepare(Model model, const TrainerOptions& options) {
  ABSL_ASSIGN_OR_RETURN(
      choices_, ChooseWeights(model.graph, {loss_.loss}, options.weights));
  std::vector<std::string> variables = TrainedNames();
  if (variables.empty()) {
    return Invalid("there is nothing to train: each of the model's ",
                   choices_.size(), " initializers is frozen or does not look ",
                   "like a weight that the loss depends on; `benday inspect` ",
                   "says why, and `train` selects them by name");
  }
  Optimizer optimizer = options.optimizer;
  if (options.clip_value) optimizer.values[kClipValue] = *options.clip_value;
  ABSL_ASSIGN_OR_RETURN(GroupedWeights grouped,
                        GroupWeights(registry_, optimizer, variables));
  rates_ = std::make_unique<LearningRates>(std::move(grouped.rates));
  training_ = {.loss = loss_.loss,
               .groups = std::move(grouped.groups),
               .optimizer = options.optimizer.name,
               .mean = !std::holds_alternative<OutputGradients>(options.loss),
               .part_weight = loss_.count};
  if (options.clip_norm) {  // The epsilon is PyTorch's.
    training_.clip_groups = {{variables, *options.clip_norm, 1e-6}};
  }
  if (options.clip_tensor_norm) {
    for (const std::string& name : variables) {
      training_.clip_groups.push_back({{name}, *options.clip_tensor_norm});
    }
  }
  memory_budget_ = options.memory_budget;
  seed_ = options.session.seed;

  statistics_ = RunningStatistics(model.graph);
  variables.insert(variables.end(), statistics_.begin(), statistics_.end());
  ABSL_RETURN_IF_ERROR(
      MoveToSession(model, std::move(variables), options.keep_halves));
  inputs_ = model.graph.RequiredInputs();
  if (strategy_.parts() > 1) ABSL_RETURN_IF_ERROR(CheckBatchIsFirst(inputs_));
  if (stock_loss_) AcceptPadding(model.graph, loss_);
  inference_model_ = std::make_shared<const Model>(InferenceForm(model));
  if (ranks_ != nullptr) {
    model.graph.inputs.push_back({kPartRows, DType::kF64});
    model.graph.initializers.push_back(
        {kPartRows, Tensor::Scalar(DType::kF64, 0)});
  }
  training_model_ = std::make_shared<const Model>(std::move(model));
  // Adds the optimizer's variables, and refuses unsupported ops.
  ABSL_RETURN_IF_ERROR(
      TrainingTask(strategy_.parts(), /*updates=*/true).status());
  return WriteRates();
}

absl::Status Trainer::MoveToSession(Model& model,
                                    std::vector<std::string> names,
                                    bool keep_halves) {
  std::ranges::sort(names);
  const auto is_variable = [&](const Initializer& initializer) {
    return std::ranges::binary_search(names, initializer.name);
  };
  // The session would copy a tensor that the other model still shares.
  for (Initializer& initializer : exported_.graph.initializers) {
    if (is_variable(initializer)) TakeTensor(initializer);
  }
  for (Initializer& initializer : model.graph.initializers) {
    if (!is_variable(initializer)) continue;
    Tensor value = TakeTensor(initializer);
    if (!keep_halves) {
      ABSL_ASSIGN_OR_RETURN(value, value.Cast(MasterType(value.dtype())));
    }
    ABSL_RETURN_IF_ERROR(
        session_->AddVariable(initializer.name, std::move(value)));
  }
  return absl::OkStatus();
}

}  // namespace benday
