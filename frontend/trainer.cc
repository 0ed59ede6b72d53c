#include "frontend/trainer.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/model_queries.h"

namespace benday {
namespace {

std::vector<std::string> ListTensors(const LossTensors& tensors) {
  std::vector<std::string> names = {tensors.loss, tensors.count,
                                    tensors.correct};
  std::erase(names, "");
  return names;
}

int64_t CountRows(const std::vector<ValueInfo>& inputs,
                  const TensorMap& batch) {
  for (const ValueInfo& input : inputs) {
    const auto given = batch.find(input.name);
    if (given != batch.end() && !given->second.shape().empty()) {
      return given->second.shape()[0];
    }
  }
  return 1;
}

}  // namespace

Strategy Trainer::StrategyFor(int64_t parts) const {
  // A short batch may have parts for only some of the replicas, and too few for
  // a pipeline.
  Strategy strategy = strategy_;
  while (parts % strategy.local_replicas() != 0) --strategy.replicas;
  strategy.micro_batches =
      std::max<int64_t>(parts / strategy.local_replicas(), 1);
  strategy.pipeline &= strategy.micro_batches >= strategy_.micro_batches;
  return strategy;
}

absl::StatusOr<Session::TaskId> Trainer::TrainingTask(int64_t parts,
                                                      bool updates) {
  const auto known = training_tasks_.find({parts, updates});
  if (known != training_tasks_.end()) return known->second;
  Training training = training_;
  if (!updates) training.optimizer.clear();
  const Strategy strategy = StrategyFor(parts);
  std::vector<std::string> outputs = ListTensors(loss_);
  std::erase(outputs, loss_.loss);
  // Unless a batch gives it, that input is 0, and then nothing is computed.
  if (ranks_ != nullptr && (parts == 0 || loss_.count.empty())) {
    training.part_weight = kPartRows;
    outputs.clear();
  }
  ABSL_ASSIGN_OR_RETURN(
      const Session::TaskId id,
      session_->AddTask({training_model_, outputs, training,
                         updates ? memory_budget_ : std::nullopt, strategy}));
  return training_tasks_[{parts, updates}] = id;
}

absl::StatusOr<TensorMap> Trainer::Train(const TensorMap& batch, Rows rows,
                                         bool updates) {
  ABSL_ASSIGN_OR_RETURN(const Parts parts, Cut(batch, rows));
  if (ranks_ != nullptr) {
    ABSL_RETURN_IF_ERROR(AgreeOnStep(updates ? "step" : "the gradients of step",
                                     CountRows(inputs_, batch)));
  }
  ABSL_ASSIGN_OR_RETURN(const Session::TaskId task,
                        TrainingTask(parts.count, updates));
  absl::StatusOr<TensorMap> results = session_->Run(task, parts.batch);
  if (!results.ok()) results = Diagnose(results.status(), parts);
  // An error may be that of another rank, which has other parts.
  if (ranks_ == nullptr) ABSL_RETURN_IF_ERROR(parts.Explain(results.status()));
  return results;
}

absl::Status Trainer::Diagnose(const absl::Status& refusal,
                               const Parts& parts) {
  if (IsAboutGradients(refusal) && ranks_ == nullptr) {
    ABSL_ASSIGN_OR_RETURN(const Session::TaskId task,
                          TrainingTask(parts.count, /*updates=*/false));
    const absl::StatusOr<TensorMap> found = session_->Run(task, parts.batch);
    if (found.ok()) return BlameGradients(refusal, training_.groups, *found);
  }
  if (!IsAboutLoss(refusal)) return refusal;
  if (!tracer_) tracer_.emplace(*session_, training_model_, loss_.loss);
  if (ranks_ == nullptr) {
    return tracer_->Blame(refusal, StrategyFor(parts.count), parts.batch);
  }
  // Each rank looks at its own rows, and all hear what any has found.
  const absl::Status own =
      parts.count == 0 ? refusal
                       : tracer_->Blame(refusal, {.micro_batches = parts.count},
                                        parts.batch);
  ABSL_RETURN_IF_ERROR(ranks_->Agree(
      "the search for what is not finite",
      own.message() == refusal.message() ? absl::OkStatus() : own));
  return refusal;
}

std::vector<std::string> Trainer::TrainedNames() const {
  std::vector<std::string> names;
  for (const WeightChoice& choice : choices_) {
    if (choice.trains) names.push_back(choice.name);
  }
  return names;
}

absl::StatusOr<Parts> Trainer::Cut(const TensorMap& batch, Rows rows) const {
  const int64_t given = CountRows(inputs_, batch);
  if (ranks_ != nullptr && given == 0) {
    return NoParts(batch, FixedBatchSize(inputs_).value_or(1));
  }
  PartRule rule = {.count = strategy_.parts(),
                   .can_mask = stock_loss_.has_value()};
  if (rows == Rows::kAny) rule.rows = FixedBatchSize(inputs_);
  ABSL_ASSIGN_OR_RETURN(Parts parts, CutIntoParts(batch, rule));
  if (ranks_ != nullptr && loss_.count.empty()) {
    parts.batch[kPartRows] =
        Tensor::Scalar(DType::kF64, static_cast<double>(given) /
                                        static_cast<double>(parts.count));
  }
  return parts;
}

absl::Status Trainer::WriteRates() {
  const int groups = static_cast<int>(training_.groups.size());
  written_rates_.resize(groups, std::numeric_limits<double>::quiet_NaN());
  for (int group = 0; group < groups; ++group) {
    const double rate = rates_->GroupRate(group, steps_);
    if (rate == written_rates_[group]) continue;
    ABSL_RETURN_IF_ERROR(
        session_->WriteVariable(HyperparameterName(group, kLearningRate),
                                Tensor::Scalar(DType::kF64, rate)));
    written_rates_[group] = rate;
  }
  return absl::OkStatus();
}

absl::StatusOr<Measurement> Trainer::Step(const TensorMap& batch, Rows rows) {
  const std::scoped_lock lock(mutex_);
  Measurement measurement;
  ABSL_RETURN_IF_ERROR(Together([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(TensorMap results,
                          Train(batch, rows, /*updates=*/true));
    ++steps_;
    ABSL_RETURN_IF_ERROR(WriteRates());
    ABSL_ASSIGN_OR_RETURN(measurement, ReadMeasurement(batch, results));
    if (ranks_ == nullptr) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(AverageStatistics(CountRows(inputs_, batch)));
    return SumOverRanks(measurement, /*with_loss=*/false);
  }));
  return measurement;
}

absl::StatusOr<TensorMap> Trainer::Gradients(const TensorMap& batch) {
  const std::scoped_lock lock(mutex_);
  TensorMap results;
  ABSL_RETURN_IF_ERROR(Together([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(results,
                          Train(batch, Rows::kAsModel, /*updates=*/false));
    return absl::OkStatus();
  }));
  TensorMap gradients;
  for (const WeightChoice& weight : choices_) {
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

absl::StatusOr<TensorMap> Trainer::Infer(
    const std::vector<std::string>& outputs, const TensorMap& inputs) {
  auto task = inference_tasks_.find(outputs);
  if (task == inference_tasks_.end()) {
    ABSL_ASSIGN_OR_RETURN(Session::TaskId id,
                          session_->AddTask({inference_model_, outputs}));
    task = inference_tasks_.emplace(outputs, id).first;
  }
  return session_->Run(task->second, inputs);
}

absl::StatusOr<TensorMap> Trainer::Predict(const TensorMap& inputs) {
  const auto is_given = [&](const std::string& name) {
    return inputs.contains(name);
  };
  std::vector<std::string> outputs;
  for (const auto& [output, needed] : needs_) {
    if (std::ranges::all_of(needed, is_given)) outputs.push_back(output);
  }
  // Asking for an output all the same gets an error that names what is missing.
  if (outputs.empty()) outputs = {output_};
  const std::scoped_lock lock(mutex_);
  return Infer(outputs, inputs);
}

absl::StatusOr<Measurement> Trainer::Measure(const TensorMap& batch,
                                             Rows rows) {
  const std::scoped_lock lock(mutex_);
  Measurement whole;
  ABSL_RETURN_IF_ERROR(Together([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(whole, SumOverParts(batch, rows));
    return ranks_ != nullptr ? SumOverRanks(whole, /*with_loss=*/true)
                             : absl::OkStatus();
  }));
  if (training_.mean) {
    whole.loss /= static_cast<double>(std::max<int64_t>(whole.count, 1));
  }
  return whole;
}

absl::StatusOr<Measurement> Trainer::SumOverParts(const TensorMap& batch,
                                                  Rows rows) {
  ABSL_ASSIGN_OR_RETURN(Parts parts, Cut(batch, rows));
  parts.batch.erase(kPartRows);
  Measurement whole;
  for (int64_t i = 0; i < parts.count; ++i) {
    const TensorMap inputs = parts.At(i);
    ABSL_ASSIGN_OR_RETURN(TensorMap results, Infer(ListTensors(loss_), inputs));
    ABSL_ASSIGN_OR_RETURN(Measurement part, ReadMeasurement(inputs, results));
    whole.loss +=
        part.loss * static_cast<double>(training_.mean ? part.count : 1);
    whole.count += part.count;
    if (part.correct) whole.correct = whole.correct.value_or(0) + *part.correct;
  }
  return whole;
}

absl::StatusOr<Measurement> Trainer::ReadMeasurement(
    const TensorMap& batch, const TensorMap& results) const {
  const Tensor& loss =
      results.at(results.contains(kLossResult) ? kLossResult : loss_.loss);
  if (loss.size() != 1) {
    return Invalid("the loss '", loss_.loss,
                   "' must have one element, but has ", "shape ",
                   ShapeToString(loss.shape()));
  }
  const auto read = [&](const std::string& name) -> int64_t {
    if (!results.contains(name)) return 0;  // On a rank without rows.
    const auto by_part = results.at(name).values<int64_t>();
    return std::reduce(by_part.begin(), by_part.end());
  };
  Measurement measurement = {loss.DoubleAt(0), loss_.count.empty()
                                                   ? CountRows(inputs_, batch)
                                                   : read(loss_.count)};
  if (!loss_.correct.empty()) measurement.correct = read(loss_.correct);
  return measurement;
}

absl::StatusOr<TensorMap> Trainer::Parameters() const {
  const std::scoped_lock lock(mutex_);
  TensorMap parameters;
  for (const std::string& name : TrainedNames()) {
    ABSL_ASSIGN_OR_RETURN(Tensor value, session_->ReadVariable(name));
    ABSL_ASSIGN_OR_RETURN(parameters[name], value.Clone());
  }
  return parameters;
}

absl::StatusOr<Parts> Trainer::CutWithLabels(const TensorMap& batch) const {
  ABSL_ASSIGN_OR_RETURN(Parts parts, Cut(batch, Rows::kAsModel));
  if (!stock_loss_ || batch.contains(stock_loss_->labels)) return parts;
  const TensorMap variables = session_->VariableTypes();
  ABSL_ASSIGN_OR_RETURN(
      TensorType output,
      InferType(registry_, *training_model_, output_, parts.At(0), &variables));
  TensorType labels = LabelTypeFor(*stock_loss_, output);
  if (labels.rank() > 0) labels.shape[0] *= std::max<int64_t>(parts.count, 1);
  parts.batch[stock_loss_->labels] = Tensor::Placeholder(labels);
  return parts;
}

absl::StatusOr<MemoryPlan> Trainer::Plan(const TensorMap& batch) {
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const Parts parts, CutWithLabels(batch));
  ABSL_ASSIGN_OR_RETURN(const Session::TaskId task,
                        TrainingTask(parts.count, /*updates=*/true));
  return session_->Plan(task, parts.batch);
}

absl::StatusOr<std::string> Trainer::Report(const TensorMap& batch) {
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(Parts parts, CutWithLabels(batch));
  if (stock_loss_ && !batch.contains(stock_loss_->labels)) {
    Tensor& labels = parts.batch[stock_loss_->labels];
    ABSL_ASSIGN_OR_RETURN(labels, Tensor::Zeros(labels.type()));
  }
  ABSL_ASSIGN_OR_RETURN(const Session::TaskId task,
                        TrainingTask(parts.count, /*updates=*/true));
  return session_->Report(task, parts.batch);
}

absl::StatusOr<std::string> Trainer::DumpIr(const TensorMap& batch,
                                            std::string_view after_pass) {
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const Parts parts, CutWithLabels(batch));
  ABSL_ASSIGN_OR_RETURN(const Session::TaskId task,
                        TrainingTask(parts.count, /*updates=*/true));
  return session_->DumpIr(task, parts.batch, after_pass);
}

double Trainer::learning_rate() const {
  const std::scoped_lock lock(mutex_);
  return rates_->Rate(steps_);
}

Schedule Trainer::schedule() const {
  const std::scoped_lock lock(mutex_);
  return rates_->schedule();
}

absl::Status Trainer::SetSchedule(const Schedule& schedule) {
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(
      *rates_, LearningRates::Create(registry_, schedule, rates_->own()));
  return WriteRates();
}

int64_t Trainer::steps() const {
  const std::scoped_lock lock(mutex_);
  return steps_;
}

int64_t Trainer::seed() const {
  const std::scoped_lock lock(mutex_);
  return seed_;
}

}  // namespace benday
