// The members of Trainer that make one.

#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/model/model_builder.h"
#include "frontend/classifier.h"
#include "frontend/model_queries.h"
#include "frontend/trainer.h"

namespace benday {
namespace {

constexpr int64_t kMaxReplicas = 1024;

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

std::string DescribeLoss(const Loss& loss) {
  if (const auto* name = std::get_if<std::string>(&loss)) return *name;
  const auto* stock = std::get_if<StockLoss>(&loss);
  if (stock == nullptr) return "given gradients";
  return absl::StrCat(
      stock->name, " of '", stock->labels, "'",
      stock->axis ? absl::StrCat(" on axis ", *stock->axis) : "");
}

Settings SettingsOf(const TrainerOptions& options, const std::string& output,
                    const Setup& setup) {
  const LearningRates& rates = *setup.rates;
  Settings settings = {{"the seed", absl::StrCat(options.session.seed)},
                       {"num_classes", Exact(options.num_classes)},
                       {"the output", output},
                       {"the loss", DescribeLoss(options.loss)},
                       {"the optimizer", options.optimizer.name},
                       {"the learning rate", Exact(rates.base())},
                       {"clip_norm", Exact(options.clip_norm)},
                       {"clip_tensor_norm", Exact(options.clip_tensor_norm)},
                       {"clip_value", Exact(options.clip_value)}};
  // Each hyperparameter's values, whichever weights have them.
  std::map<std::string, std::set<double>> values;
  for (const WeightGroup& group : setup.training.groups) {
    for (const auto& [name, value] : group.values) values[name].insert(value);
  }
  values.erase(kLearningRate);
  for (const double own : rates.own()) {
    if (!std::isnan(own)) values["lr in overrides"].insert(own);
  }
  values.try_emplace("lr in overrides");
  for (const auto& [name, all] : values) {
    std::string& text =
        settings
            .emplace_back("the optimizer's " + name, all.empty() ? "none" : "")
            .second;
    for (const double value : all) {
      absl::StrAppend(&text, text.empty() ? "" : " and ", Exact(value));
    }
  }
  return settings;
}

template <typename T>
std::vector<T> After(const std::vector<T>& all, const std::vector<T>& first) {
  return {all.begin() + std::ssize(first), all.end()};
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
  options_ = options;
  options_.session.communicator = ranks_;
  seed_ = options.session.seed;
  ABSL_ASSIGN_OR_RETURN(ModelWithLoss source, Extend(std::move(model)));
  ABSL_ASSIGN_OR_RETURN(setup_, Setup::Create(registry_, source, options_));
  source_ = std::make_unique<ModelWithLoss>(std::move(source));
  settings_ = SettingsOf(options_, output_, *setup_);

  const ModelGraph& exported = setup_->exported.graph;
  outputs_ = exported.outputs;
  for (const ValueInfo& output : outputs_) {
    needs_.emplace_back(output.name, exported.InputsNeededFor({output.name}));
  }
  StepModel& training = setup_->models->training();
  axis_ = BatchAxis(training.model->graph.RequiredInputs(), outputs_);
  if (strategy_.parts() > 1) ABSL_RETURN_IF_ERROR(axis_.CheckIsFirst());
  // Adds the optimizer's variables, and refuses unsupported ops.
  ABSL_RETURN_IF_ERROR(
      TrainingTask(*setup_, training, strategy_.parts(), /*updates=*/true)
          .status());
  ABSL_RETURN_IF_ERROR(WriteRates());
  return ranks_ != nullptr ? CompareWithOtherRanks() : absl::OkStatus();
}

// Adds the classifier, which is exported, and then the loss, which is not.
absl::StatusOr<ModelWithLoss> Trainer::Extend(Model model) {
  ABSL_ASSIGN_OR_RETURN(output_, ChooseOutput(model.graph, options_.output));
  Loss& loss = options_.loss;
  ABSL_ASSIGN_OR_RETURN(loss, ResolveLoss(model.graph, loss));
  if (std::holds_alternative<std::string>(loss) &&
      (options_.num_classes || !options_.output.empty())) {
    return Invalid("the loss is a tensor of the model, so neither output nor ",
                   "num_classes can apply to it");
  }
  if (options_.num_classes) {
    ABSL_ASSIGN_OR_RETURN(
        output_, AddClassifier(registry_, model, output_,
                               {*options_.num_classes, options_.kept_classes,
                                seed_, ActivationFor(loss)}));
  } else if (!options_.kept_classes.empty()) {
    return Invalid("kept_classes needs num_classes");
  }
  std::vector<std::string> outputs = NamesOf(model.graph.outputs);
  if (!options_.output.empty()) outputs = {output_};

  ModelBuilder builder(model);
  ABSL_RETURN_IF_ERROR(AddLoss(builder, loss, outputs));
  ABSL_ASSIGN_OR_RETURN(const Model whole, std::move(builder).Build());
  Model added = {
      .graph = {.inputs = After(whole.graph.inputs, model.graph.inputs),
                .initializers =
                    After(whole.graph.initializers, model.graph.initializers),
                .nodes = After(whole.graph.nodes, model.graph.nodes)},
      .opsets = whole.opsets};
  return ModelWithLoss{std::move(model), std::move(added), loss_,
                       std::holds_alternative<StockLoss>(loss)};
}

absl::Status Trainer::AddLoss(ModelBuilder& builder, Loss& loss,
                              const std::vector<std::string>& outputs) {
  if (const auto* name = std::get_if<std::string>(&loss)) {
    loss_.loss = *name;
  } else if (const auto* stock = std::get_if<StockLoss>(&loss)) {
    ABSL_ASSIGN_OR_RETURN(loss_, AddStockLoss(builder, *stock, output_));
  } else if (auto* gradients = std::get_if<OutputGradients>(&loss)) {
    ABSL_ASSIGN_OR_RETURN(loss_.loss,
                          AddOutputGradients(builder, *gradients, outputs));
  } else {
    ABSL_ASSIGN_OR_RETURN(loss_.loss,
                          std::get<LossFunction>(loss)(builder, outputs));
    if (!HasTensor(builder.model().graph, loss_.loss)) {
      return Invalid("the loss function returned '", loss_.loss,
                     "', which is no tensor of the model");
    }
    loss = loss_.loss;
  }
  return absl::OkStatus();
}

}  // namespace benday
