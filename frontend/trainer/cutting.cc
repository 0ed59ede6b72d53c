// The members of TrainerImpl that cut a batch into parts, and give each part
// what it must know of the whole.

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/rows/row_layouts.h"
#include "frontend/rows/summed_loss.h"
#include "frontend/trainer/trainer_impl.h"

namespace benday {
namespace {

std::set<std::string> GradientInputs(const Loss& loss) {
  std::set<std::string> names;
  if (const auto* gradients = std::get_if<OutputGradients>(&loss)) {
    for (const auto& [output, input] : gradients->inputs) names.insert(input);
  }
  return names;
}

}  // namespace

absl::StatusOr<RowLayout> TrainerImpl::LayoutOf(const TensorMap& data) {
  const std::scoped_lock lock(mutex_);
  const std::string signature = SignatureOf(data);
  if (const auto known = layouts_.find(signature); known != layouts_.end()) {
    return known->second;
  }
  RowEvidence evidence = {
      GradientInputs(options_.loss), shared_inputs_, &registry_,
      [&](const TensorMap& inputs) { return setup_->models->Trace(inputs); }};
  if (const auto* stock = std::get_if<StockLoss>(&options_.loss)) {
    evidence.labels.insert({stock->labels, stock->row_weights});
    // A plan needs no labels, and then the model's output has to do.
    if (!data.contains(stock->labels)) {
      evidence.trace = [&](const TensorMap& inputs) {
        return TracedModel::Create(
            registry_, *setup_->models->inference().model, {setup_->output},
            inputs, setup_->session->variables());
      };
    }
  }
  ABSL_ASSIGN_OR_RETURN(const RowLayout layout,
                        FindRowLayout(axis_, data, evidence));
  for (const std::string& name : layout.shared) {
    const Shape& shape = data.at(name).shape();
    if (!shape.empty()) shared_inputs_.emplace(name, shape[0]);
  }
  return layouts_[signature] = layout;
}

absl::StatusOr<Parts> TrainerImpl::Cut(const TensorMap& batch, Rows rows) {
  PartRule rule = {.count = strategy_.parts()};
  if (rows == Rows::kAny) rule.rows = axis_.fixed_size();
  Parts parts = {batch, {CountRows(axis_, batch)}};
  const bool is_whole =
      rule.rows ? rule.rows == parts.layout.rows : rule.count == 1;
  if (ranks_ != nullptr || !is_whole) {
    absl::StatusOr<RowLayout> layout = LayoutOf(batch);
    ABSL_RETURN_IF_ERROR(
        InContext("the batch cannot be cut into parts", layout.status()));
    rule.zeroed = GradientInputs(options_.loss);
    ABSL_ASSIGN_OR_RETURN(
        parts, ranks_ != nullptr && layout->rows == 0
                   ? NoParts(batch, *layout, axis_.fixed_size().value_or(1))
                   : CutIntoParts(batch, *layout, rule));
  }
  if (ranks_ != nullptr && parts.count > 0 && setup_->loss.count.empty()) {
    parts.batch[kHasRows] = Tensor::Scalar(DType::kF64, 1);
  }
  parts.fixed_rows = axis_.fixed_size();
  return parts;
}

// A stock loss weights its parts itself, and given gradients simply add up.
bool TrainerImpl::IsSummed(const Parts& parts) const {
  return std::holds_alternative<std::string>(options_.loss) &&
         (ranks_ != nullptr || parts.count > 1 || parts.has_filler());
}

absl::StatusOr<StepModel*> TrainerImpl::ModelFor(const Parts& parts) {
  absl::StatusOr<StepModel*> model =
      setup_->models->ForTraining(parts, IsSummed(parts));
  if (!absl::IsFailedPrecondition(model.status())) return model;
  return Invalid(model.status().message(), "; ",
                 strategy_.parts() > 1 || ranks_ != nullptr
                     ? "train it without accumulate, replicas or other ranks"
                     : absl::StrCat("every batch must have the model's ",
                                    parts.fixed_rows.value_or(0), " rows"));
}

absl::Status TrainerImpl::CheckCanCut(const TensorMap& batch) {
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const Parts parts, Cut(batch, Rows::kAny));
  return IsSummed(parts) ? ModelFor(parts).status() : absl::OkStatus();
}

// Goes through the parts once for the sums that the loss must know in advance.
// Mostly those are counts of labels, for which the network need not run.
absl::Status TrainerImpl::AddTotals(Prepared& step, int64_t all_parts) {
  auto& [parts, model] = step;
  if (!model->sums) return absl::OkStatus();
  parts.Share(kPartCount,
              Tensor::Scalar(DType::kF64, static_cast<double>(all_parts)));
  if (model->sums->empty()) return absl::OkStatus();
  auto task = model->summing_tasks.find(parts.count);
  if (task == model->summing_tasks.end()) {
    // Training without weights has the precision and the dropout of the step.
    ABSL_ASSIGN_OR_RETURN(
        const Session::TaskId id,
        setup_->session->AddTask(
            {.model = model->model,
             .outputs = *model->sums,
             .training = Training{.loss = kPartCount, .checked = false},
             .options = StrategyFor(parts.count)}));
    task = model->summing_tasks.emplace(parts.count, id).first;
  }
  Parts stacked = parts;
  ABSL_RETURN_IF_ERROR(stacked.Stack());
  const absl::StatusOr<TensorMap> sums =
      setup_->session->Run(task->second, stacked.batch);
  ABSL_RETURN_IF_ERROR(ranks_ == nullptr ? parts.Explain(sums.status())
                                         : sums.status());
  TensorMap totals;
  ABSL_RETURN_IF_ERROR(AddToTotals(*sums, parts.count, totals));
  if (ranks_ != nullptr) ABSL_RETURN_IF_ERROR(SumOverRanks(totals));
  for (auto& [name, total] : totals) parts.Share(name, std::move(total));
  return absl::OkStatus();
}

// Unless it `runs`, the batch may hold placeholders.
absl::StatusOr<std::pair<Session::TaskId, TensorMap>> TrainerImpl::StepToShow(
    const TensorMap& batch, bool runs) {
  Prepared step;
  auto& [parts, model] = step;
  ABSL_ASSIGN_OR_RETURN(parts, Cut(batch, Rows::kAsModel));
  const Variables variables = setup_->session->variables();
  const auto* stock = std::get_if<StockLoss>(&options_.loss);
  if (stock != nullptr && !batch.contains(stock->labels)) {
    ABSL_ASSIGN_OR_RETURN(
        TensorType labels,
        InferLabelType(registry_, *setup_->models->training().model,
                       setup_->loss.loss, parts.At(0), variables));
    if (labels.rank() > 0) labels.shape[0] *= std::max<int64_t>(parts.count, 1);
    ABSL_ASSIGN_OR_RETURN(
        parts.batch[stock->labels],
        runs ? Tensor::Zeros(labels) : Tensor::Placeholder(labels));
  }
  ABSL_ASSIGN_OR_RETURN(model, ModelFor(parts));
  if (runs) {
    ABSL_RETURN_IF_ERROR(AddTotals(step, parts.count));
  } else if (model->sums) {
    ABSL_ASSIGN_OR_RETURN(
        const TracedModel traced,
        TracedModel::Create(registry_, *model->model, *model->sums, parts.At(0),
                            variables));
    parts.Share(kPartCount, Tensor::Placeholder({DType::kF64}));
    for (const std::string& sum : *model->sums) {
      parts.Share(TotalInputName(sum),
                  Tensor::Placeholder(TotalType(traced.Find(sum).size())));
    }
  }
  ABSL_RETURN_IF_ERROR(parts.Stack());
  ABSL_ASSIGN_OR_RETURN(
      const Session::TaskId task,
      TrainingTask(*setup_, *model, parts.count, /*updates=*/true));
  return std::pair(task, std::move(parts.batch));
}

}  // namespace benday
