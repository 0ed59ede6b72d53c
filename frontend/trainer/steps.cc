// The members of TrainerImpl that make steps.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/model_queries.h"
#include "frontend/rows/row_layouts.h"
#include "frontend/trainer/non_finite.h"
#include "frontend/trainer/trainer_impl.h"

namespace benday {

Strategy TrainerImpl::StrategyFor(int64_t parts) const {
  // A short batch may have parts for only some of the replicas, and too few for
  // a pipeline.
  Strategy strategy = strategy_;
  while (parts % strategy.local_replicas() != 0) --strategy.replicas;
  strategy.micro_batches =
      std::max<int64_t>(parts / strategy.local_replicas(), 1);
  strategy.pipeline &= strategy.micro_batches >= strategy_.micro_batches;
  return strategy;
}

absl::StatusOr<Session::TaskId> TrainerImpl::TrainingTask(Setup& setup,
                                                          StepModel& model,
                                                          int64_t parts,
                                                          bool updates) const {
  const auto known = model.training_tasks.find({parts, updates});
  if (known != model.training_tasks.end()) return known->second;
  Training training = setup.training;
  if (!updates) training.optimizer.clear();
  std::vector<std::string> outputs = setup.loss.Counts();
  // Unless a batch gives it, that input is 0, and then nothing is computed.
  if (ranks_ != nullptr && (parts == 0 || setup.loss.count.empty())) {
    training.part_weight = kHasRows;
    if (parts == 0) outputs.clear();
  }
  ABSL_ASSIGN_OR_RETURN(
      const Session::TaskId id,
      setup.session->AddTask(
          {.model = model.model,
           .outputs = outputs,
           .training = training,
           .memory_budget = updates ? options_.memory_budget : std::nullopt,
           .options = StrategyFor(parts)}));
  return model.training_tasks[{parts, updates}] = id;
}

absl::StatusOr<TensorMap> TrainerImpl::Train(const TensorMap& batch, Rows rows,
                                             bool updates) {
  ABSL_RETURN_IF_ERROR(soundness_);
  Prepared step;
  ABSL_ASSIGN_OR_RETURN(step.parts, Cut(batch, rows));
  int64_t all_parts = step.parts.count;
  if (ranks_ != nullptr) {
    ABSL_ASSIGN_OR_RETURN(
        all_parts,
        AgreeOnStep(updates ? "step" : "the gradients of step", all_parts));
  }
  ABSL_ASSIGN_OR_RETURN(step.model, ModelFor(step.parts));
  ABSL_RETURN_IF_ERROR(AddTotals(step, all_parts));
  ABSL_RETURN_IF_ERROR(step.parts.Stack());
  ABSL_ASSIGN_OR_RETURN(
      const Session::TaskId task,
      TrainingTask(*setup_, *step.model, step.parts.count, updates));
  if (updates) source_ = nullptr;
  absl::StatusOr<TensorMap> results =
      setup_->session->Run(task, step.parts.batch);
  if (!results.ok()) results = Diagnose(results.status(), step);
  // An error may be that of another rank, which has other parts.
  if (ranks_ == nullptr) {
    ABSL_RETURN_IF_ERROR(step.parts.Explain(results.status()));
  }
  return results;
}

absl::Status TrainerImpl::Diagnose(const absl::Status& refusal,
                                   const Prepared& step) {
  const auto& [parts, model] = step;
  Session& session = *setup_->session;
  if (TagOf(refusal) == kGradientCheck && ranks_ == nullptr) {
    ABSL_ASSIGN_OR_RETURN(
        const Session::TaskId task,
        TrainingTask(*setup_, *model, parts.count, /*updates=*/false));
    const absl::StatusOr<TensorMap> found = session.Run(task, parts.batch);
    if (found.ok()) {
      return BlameGradients(refusal, setup_->training.groups, *found);
    }
  }
  if (TagOf(refusal) != kLossCheck) return refusal;
  LossTracer& tracer =
      model->tracer
          ? *model->tracer
          : model->tracer.emplace(session, model->model, setup_->loss.loss);
  if (ranks_ == nullptr) {
    return tracer.Blame(refusal, StrategyFor(parts.count), parts.batch);
  }
  // Each rank looks at its own rows, and all hear what any has found.
  const absl::Status own =
      parts.count == 0
          ? refusal
          : tracer.Blame(refusal, {.micro_batches = parts.count}, parts.batch);
  ABSL_RETURN_IF_ERROR(ranks_->Agree(
      "the search for what is not finite",
      own.message() == refusal.message() ? absl::OkStatus() : own));
  return refusal;
}

absl::Status TrainerImpl::WriteRates() {
  const int groups = static_cast<int>(setup_->training.groups.size());
  written_rates_.resize(groups, std::numeric_limits<double>::quiet_NaN());
  for (int group = 0; group < groups; ++group) {
    const double rate = setup_->rates->GroupRate(group, steps_);
    if (rate == written_rates_[group]) continue;
    ABSL_RETURN_IF_ERROR(
        setup_->session->WriteVariable(HyperparameterName(group, kLearningRate),
                                       Tensor::Scalar(DType::kF64, rate)));
    written_rates_[group] = rate;
  }
  return absl::OkStatus();
}

absl::StatusOr<Measurement> TrainerImpl::Step(const TensorMap& batch,
                                              Rows rows) {
  const std::scoped_lock lock(mutex_);
  Measurement measurement;
  ABSL_RETURN_IF_ERROR(Together([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(TensorMap results,
                          Train(batch, rows, /*updates=*/true));
    ++steps_;
    ABSL_RETURN_IF_ERROR(WriteRates());
    if (const auto unsound = results.find(kUnsoundResult);
        unsound != results.end() &&
        !std::isfinite(unsound->second.DoubleAt(0))) {
      return soundness_ = BlameUpdate(*setup_->session, steps_);
    }
    ABSL_ASSIGN_OR_RETURN(measurement,
                          ReadMeasurement(results, CountRows(axis_, batch)));
    if (ranks_ == nullptr) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(AverageStatistics(measurement.rows));
    return SumOverRanks(measurement, /*with_loss=*/false);
  }));
  return measurement;
}

absl::StatusOr<TensorMap> TrainerImpl::Gradients(const TensorMap& batch) {
  const std::scoped_lock lock(mutex_);
  TensorMap results;
  ABSL_RETURN_IF_ERROR(Together([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(results,
                          Train(batch, Rows::kAsModel, /*updates=*/false));
    return absl::OkStatus();
  }));
  TensorMap gradients;
  for (const WeightChoice& weight : setup_->choices) {
    if (!weight.trains) continue;
    Tensor& gradient = gradients[weight.name];
    if (auto found = results.find(GradientName(weight.name));
        found != results.end()) {
      gradient = std::move(found->second);
    } else {
      ABSL_ASSIGN_OR_RETURN(
          gradient,
          Tensor::Zeros({MasterType(weight.type.dtype), weight.type.shape}));
    }
  }
  return gradients;
}

absl::StatusOr<TensorMap> TrainerImpl::InputGradients(
    const TensorMap& batch, const std::vector<std::string>& inputs) {
  const std::scoped_lock lock(mutex_);
  StepModel& model = setup_->models->training();
  for (const std::string& name : inputs) {
    const ValueInfo* input = model.model->graph.FindInput(name);
    if (input == nullptr || !IsFloat(input->dtype.value_or(DType::kF32))) {
      return Invalid("'", name, "' is no input of floats; the inputs are ",
                     ListNames(NamesOf(axis_.inputs())));
    }
  }
  auto task = model.input_gradient_tasks.find(inputs);
  if (task == model.input_gradient_tasks.end()) {
    Training training = {.loss = setup_->loss.loss};
    training.watched = {inputs.begin(), inputs.end()};
    ABSL_ASSIGN_OR_RETURN(
        const Session::TaskId id,
        setup_->session->AddTask({.model = model.model, .training = training}));
    task = model.input_gradient_tasks.emplace(inputs, id).first;
  }
  ABSL_ASSIGN_OR_RETURN(const TensorMap results,
                        setup_->session->Run(task->second, batch));
  TensorMap gradients;
  for (const std::string& name : inputs)
    gradients[name] = results.at(PartGradientName(name));
  return gradients;
}

absl::StatusOr<MemoryPlan> TrainerImpl::Plan(const TensorMap& batch) {
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const auto step, StepToShow(batch, /*runs=*/false));
  return setup_->session->Plan(step.first, step.second);
}

absl::StatusOr<std::string> TrainerImpl::Report(const TensorMap& batch) {
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const auto step, StepToShow(batch, ranks_ == nullptr));
  return setup_->session->Report(step.first, step.second);
}

absl::StatusOr<std::string> TrainerImpl::DumpIr(const TensorMap& batch,
                                                std::string_view after_pass) {
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const auto step, StepToShow(batch, /*runs=*/false));
  return setup_->session->DumpIr(step.first, step.second, after_pass);
}

double TrainerImpl::learning_rate() const {
  const std::scoped_lock lock(mutex_);
  return setup_->rates->Rate(steps_);
}

Schedule TrainerImpl::schedule() const { return rates().schedule(); }

absl::Status TrainerImpl::SetSchedule(const Schedule& schedule) {
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(*setup_->rates,
                        setup_->rates->With(registry_, schedule));
  return WriteRates();
}

LearningRates TrainerImpl::rates() const {
  const std::scoped_lock lock(mutex_);
  return *setup_->rates;
}

bool TrainerImpl::rounds_to_bfloat16() const {
  const std::scoped_lock lock(mutex_);
  return options_.session.options.Get<Precision>().RoundsOn(
      setup_->session->backend());
}

int64_t TrainerImpl::steps() const {
  const std::scoped_lock lock(mutex_);
  return steps_;
}

int64_t TrainerImpl::seed() const {
  const std::scoped_lock lock(mutex_);
  return seed_;
}

std::vector<WeightChoice> TrainerImpl::choices() const {
  const std::scoped_lock lock(mutex_);
  return setup_->choices;
}

bool TrainerImpl::has_running_statistics() const {
  const std::scoped_lock lock(mutex_);
  return !setup_->statistics.empty();
}

}  // namespace benday
