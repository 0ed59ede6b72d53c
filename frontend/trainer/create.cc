// The members of TrainerImpl that make one.

#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_join.h"
#include "frontend/trainer/trainer_impl.h"

namespace benday {
namespace {

constexpr int64_t kMaxReplicas = 1024;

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
  std::string text = absl::StrCat(stock->name, " of '", stock->labels, "'");
  if (stock->axis) absl::StrAppend(&text, " on axis ", *stock->axis);
  if (!stock->row_weights.empty())
    absl::StrAppend(&text, " weighted by '", stock->row_weights, "'");
  if (!stock->class_weights.empty()) {
    absl::StrAppend(&text, " with the class weights ",
                    absl::StrJoin(stock->class_weights, ", "));
  }
  if (stock->label_smoothing != 0)
    absl::StrAppend(&text, " smoothed by ", stock->label_smoothing);
  return text;
}

Settings SettingsOf(const TrainerOptions& options, const Setup& setup) {
  const LearningRates& rates = *setup.rates;
  Settings settings = {{"the seed", absl::StrCat(options.session.seed)},
                       {"num_classes", Exact(options.num_classes)},
                       {"the output", setup.output},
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

}  // namespace

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(
    const Registry& registry, Model model, const TrainerOptions& options) {
  std::unique_ptr<TrainerImpl> trainer(new TrainerImpl(registry));
  if (const auto& ranks = options.session.communicator;
      ranks != nullptr && ranks->size() > 1) {
    trainer->ranks_ = ranks;
  }
  ABSL_RETURN_IF_ERROR(trainer->Together(
      [&] { return trainer->Build(std::move(model), options); }));
  return trainer;
}

absl::Status TrainerImpl::ChooseStrategy(const TrainerOptions& options) {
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

absl::Status TrainerImpl::Build(Model model, const TrainerOptions& options) {
  ABSL_RETURN_IF_ERROR(ChooseStrategy(options));
  if (options.memory_budget.value_or(1) < 1) {
    return Invalid("memory_budget must be a positive number of bytes");
  }
  ABSL_RETURN_IF_ERROR(CheckClipping(options));
  options_ = options;
  options_.session.communicator = ranks_;
  seed_ = options.session.seed;
  ABSL_ASSIGN_OR_RETURN(
      ModelWithLoss source,
      ModelWithLoss::Create(registry_, std::move(model), options_));
  ABSL_ASSIGN_OR_RETURN(setup_, Setup::Create(registry_, source, options_));
  source_ = std::make_unique<ModelWithLoss>(std::move(source));
  settings_ = SettingsOf(options_, *setup_);

  outputs_ = setup_->exported.graph.outputs;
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

}  // namespace benday
