// The members of TrainerImpl that run the inference form of the model.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <mutex>
#include <numeric>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/rows/summed_loss.h"
#include "frontend/trainer/trainer_impl.h"

namespace benday {

absl::StatusOr<TensorMap> TrainerImpl::Infer(
    StepModel& model, const std::vector<std::string>& outputs,
    const TensorMap& inputs) {
  auto task = model.inference_tasks.find(outputs);
  if (task == model.inference_tasks.end()) {
    ABSL_ASSIGN_OR_RETURN(Session::TaskId id,
                          setup_->session->AddTask({model.model, outputs}));
    task = model.inference_tasks.emplace(outputs, id).first;
  }
  return setup_->session->Run(task->second, inputs);
}

absl::StatusOr<TensorMap> TrainerImpl::Predict(const TensorMap& inputs) {
  const std::scoped_lock lock(mutex_);
  const auto is_given = [&](const std::string& name) {
    return inputs.contains(name);
  };
  std::vector<std::string> outputs;
  for (const auto& [output, needed] : setup_->needs) {
    if (std::ranges::all_of(needed, is_given)) outputs.push_back(output);
  }
  // Asking for an output all the same gets an error that names what is missing.
  if (outputs.empty()) outputs = {setup_->output};
  return Infer(setup_->models->inference(), outputs, inputs);
}

absl::StatusOr<TensorMap> TrainerImpl::Compute(
    const TensorMap& inputs, const std::vector<std::string>& tensors) {
  const std::scoped_lock lock(mutex_);
  return Infer(setup_->models->inference(), tensors, inputs);
}

absl::StatusOr<Measurement> TrainerImpl::ReadMeasurement(
    const TensorMap& results, int64_t rows) const {
  const Tensor& loss = results.at(
      results.contains(kLossResult) ? kLossResult : setup_->loss.loss);
  if (loss.size() != 1) {
    return Invalid("the loss '", setup_->loss.loss,
                   "' must have one element, but has ", "shape ",
                   ShapeToString(loss.shape()));
  }
  Measurement measurement = ReadCounts(results, rows);
  measurement.loss = loss.DoubleAt(0);
  return measurement;
}

Measurement TrainerImpl::ReadCounts(const TensorMap& results,
                                    int64_t rows) const {
  const auto sum = [&](const std::string& name) -> double {
    const auto found = results.find(name);
    if (found == results.end()) return 0;  // On a rank without rows.
    const std::vector<double> by_part = found->second.ToDoubles();
    return std::reduce(by_part.begin(), by_part.end());
  };
  const auto read = [&](const std::string& name) {
    return static_cast<int64_t>(sum(name));
  };
  const LossTensors& names = setup_->loss;
  Measurement counts = {.count = names.count.empty() ? static_cast<double>(rows)
                                                     : sum(names.count),
                        .judged = read(names.judged),
                        .positives = read(names.positives),
                        .rows = rows};
  if (!names.correct.empty()) counts.correct = read(names.correct);
  if (!names.found.empty()) counts.found = read(names.found);
  return counts;
}

// For a loss that is a mean of its count, or else a plain sum.
absl::StatusOr<Measurement> TrainerImpl::MeasureParts(const Parts& parts) {
  std::vector<std::string> outputs = setup_->loss.Counts();
  outputs.push_back(setup_->loss.loss);
  const bool is_mean = setup_->training.mean;
  Measurement whole;
  double sum = 0;
  for (int64_t i = 0; i < parts.count; ++i) {
    ABSL_ASSIGN_OR_RETURN(
        const TensorMap results,
        Infer(setup_->models->inference(), outputs, parts.At(i)));
    ABSL_ASSIGN_OR_RETURN(
        const Measurement part,
        ReadMeasurement(results, i == 0 ? parts.layout.rows : 0));
    sum += part.loss * (is_mean ? part.count : 1);
    whole.Add(part);
  }
  whole.loss = sum;
  if (ranks_ != nullptr) {
    ABSL_RETURN_IF_ERROR(SumOverRanks(whole, /*with_loss=*/true));
  }
  if (is_mean && whole.count > 0) whole.loss /= whole.count;
  return whole;
}

absl::StatusOr<Measurement> TrainerImpl::MeasureBySums(
    const Measurement& earlier, const Parts& parts) {
  ABSL_ASSIGN_OR_RETURN(StepModel * model,
                        setup_->models->SummedForEvaluation(parts));
  const std::vector<std::string> sums =
      model->sums.value_or(std::vector<std::string>());
  const std::vector<std::string> counts = setup_->loss.Counts();
  std::vector<std::string> wanted = sums;
  wanted.insert(wanted.end(), counts.begin(), counts.end());
  Measurement own = ReadCounts({}, parts.layout.rows);
  // A rank without rows runs on zeros, for the sizes of the sums.
  for (int64_t i = 0; i < std::max<int64_t>(parts.count, 1); ++i) {
    ABSL_ASSIGN_OR_RETURN(TensorMap results,
                          Infer(*model, wanted, parts.At(i)));
    if (parts.count > 0) own.Add(ReadCounts(results, 0));
    for (const std::string& name : counts) results.erase(name);
    ABSL_RETURN_IF_ERROR(
        AddToTotals(results, parts.count > 0 ? 1 : 0, own.totals));
  }
  if (ranks_ != nullptr) {
    ABSL_RETURN_IF_ERROR(SumOverRanks(own.totals));
    ABSL_RETURN_IF_ERROR(SumOverRanks(own, /*with_loss=*/false));
  }

  Measurement whole = earlier;
  if (whole.summed.ok() && earlier.rows > 0 &&
      SignatureOf(own.totals) != SignatureOf(earlier.totals)) {
    whole.summed = Invalid("the sums of the loss '", setup_->loss.loss,
                           "' differ in shape from batch to batch");
  }
  if (whole.summed.ok()) {
    for (const auto& [name, total] : earlier.totals) {
      const auto sum = own.totals[name].mutable_values<double>();
      std::ranges::transform(sum, total.values<double>(), sum.begin(),
                             std::plus());
    }
  }
  TensorMap inputs = parts.At(0);
  inputs.insert(own.totals.begin(), own.totals.end());
  inputs[kPartCount] = Tensor::Scalar(DType::kF64, 1);
  ABSL_ASSIGN_OR_RETURN(const TensorMap results,
                        Infer(*model, {setup_->loss.loss}, inputs));
  ABSL_ASSIGN_OR_RETURN(const Measurement read, ReadMeasurement(results, 0));
  own.loss = read.loss;
  whole.Add(own);
  if (whole.summed.ok()) whole.loss = own.loss;
  whole.totals = std::move(own.totals);
  return whole;
}

absl::StatusOr<Measurement> TrainerImpl::Measure(const TensorMap& batch,
                                                 Rows rows) {
  const std::scoped_lock lock(mutex_);
  Measurement whole;
  ABSL_RETURN_IF_ERROR(Together([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const Parts parts, Cut(batch, rows));
    ABSL_ASSIGN_OR_RETURN(whole, IsSummed(parts) ? MeasureBySums({}, parts)
                                                 : MeasureParts(parts));
    return absl::OkStatus();
  }));
  return whole;
}

absl::StatusOr<Measurement> TrainerImpl::MeasureMore(const Measurement& earlier,
                                                     const TensorMap& batch,
                                                     Rows rows) {
  const std::scoped_lock lock(mutex_);
  Measurement whole = earlier;
  ABSL_RETURN_IF_ERROR(Together([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(Parts parts, Cut(batch, rows));
    if (IsSummed(parts)) {
      ABSL_ASSIGN_OR_RETURN(whole, MeasureBySums(earlier, parts));
      return absl::OkStatus();
    }
    if (std::holds_alternative<std::string>(options_.loss) &&
        whole.summed.ok()) {
      const absl::StatusOr<RowLayout> layout = LayoutOf(batch);
      parts.layout = layout.value_or(parts.layout);
      absl::StatusOr<Measurement> summed =
          layout.ok() ? MeasureBySums(earlier, parts) : layout.status();
      if (layout.ok() && !absl::IsFailedPrecondition(summed.status())) {
        ABSL_ASSIGN_OR_RETURN(whole, std::move(summed));
        return absl::OkStatus();
      }
      whole.summed = summed.status();
    }
    ABSL_ASSIGN_OR_RETURN(const Measurement own, MeasureParts(parts));
    whole.Add(own);
    if (!setup_->training.mean) whole.loss = earlier.loss + own.loss;
    return absl::OkStatus();
  }));
  return whole;
}

}  // namespace benday
