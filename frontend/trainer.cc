#include "frontend/trainer.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/model/model_builder.h"
#include "frontend/classifier.h"
#include "frontend/inference_form.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

constexpr int64_t kMaxReplicas = 1024;

// Updates are too small for half precision to register.
DType MasterType(DType dtype) {
  return dtype == DType::kF64 ? dtype : DType::kF32;
}

Tensor TakeTensor(Initializer& initializer) {
  return std::exchange(initializer.tensor,
                       Tensor::Placeholder(initializer.tensor.type()));
}

absl::StatusOr<std::string> ChooseOutput(const ModelGraph& graph,
                                         const std::string& output) {
  if (output.empty()) {
    return graph.outputs.empty() ? std::string() : graph.outputs[0].name;
  }
  if (HasTensor(graph, output)) return output;
  return Invalid("the model has no output '", output, "'; it has ",
                 ListNames(NamesOf(graph.outputs)));
}

std::vector<std::string> TrainedNames(
    const std::vector<WeightChoice>& choices) {
  std::vector<std::string> names;
  for (const WeightChoice& choice : choices) {
    if (choice.trains) names.push_back(choice.name);
  }
  return names;
}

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
  if (options.accumulate < 1) {
    return Invalid("accumulate must be at least 1, not ", options.accumulate);
  }
  if (options.replicas < 1 || options.replicas > kMaxReplicas) {
    return Invalid("replicas must be from 1 to ", kMaxReplicas, ", not ",
                   options.replicas);
  }
  if (options.strategy.parts() != 1) {
    return Invalid("a Trainer's parts are set by accumulate and replicas");
  }
  if (options.memory_budget.value_or(1) < 1) {
    return Invalid("memory_budget must be a positive number of bytes");
  }
  ABSL_RETURN_IF_ERROR(CheckClipping(options));
  std::unique_ptr<Trainer> trainer(new Trainer(registry));
  SessionOptions session = options.session;
  if (options.keep_halves) session.disabled_passes.emplace_back("widen_halves");
  ABSL_ASSIGN_OR_RETURN(trainer->session_,
                        Session::Create(registry, std::move(session)));
  ABSL_ASSIGN_OR_RETURN(model, trainer->Extend(std::move(model), options));
  ABSL_RETURN_IF_ERROR(trainer->Prepare(std::move(model), options));
  return trainer;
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
  std::vector<std::string> variables = TrainedNames(choices_);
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
  strategy_ = options.strategy;
  strategy_.micro_batches = options.accumulate;
  strategy_.replicas = static_cast<int>(options.replicas);
  ABSL_RETURN_IF_ERROR(strategy_.Validate());
  memory_budget_ = options.memory_budget;
  seed_ = options.session.seed;

  for (std::string& name : RunningStatistics(model.graph)) {
    variables.push_back(std::move(name));
  }
  ABSL_RETURN_IF_ERROR(
      MoveToSession(model, std::move(variables), options.keep_halves));
  inputs_ = model.graph.RequiredInputs();
  if (strategy_.parts() > 1) ABSL_RETURN_IF_ERROR(CheckBatchIsFirst(inputs_));
  if (stock_loss_) AcceptPadding(model.graph, loss_);
  inference_model_ = std::make_shared<const Model>(InferenceForm(model));
  training_model_ = std::make_shared<const Model>(std::move(model));
  // Adds the optimizer's variables, and refuses unsupported ops.
  ABSL_RETURN_IF_ERROR(
      TrainingTask(strategy_.parts(), /*updates=*/true).status());
  return WriteRates();
}

absl::StatusOr<Session::TaskId> Trainer::TrainingTask(int64_t parts,
                                                      bool updates) {
  const auto known = training_tasks_.find({parts, updates});
  if (known != training_tasks_.end()) return known->second;
  Training training = training_;
  if (!updates) training.optimizer.clear();
  // A short batch may have parts for only some of the replicas, and too few for
  // a pipeline.
  Strategy strategy = strategy_;
  while (parts % strategy.replicas != 0) --strategy.replicas;
  strategy.micro_batches = parts / strategy.replicas;
  strategy.pipeline &= strategy.micro_batches >= strategy_.micro_batches;
  std::vector<std::string> outputs = ListTensors(loss_);
  std::erase(outputs, loss_.loss);
  ABSL_ASSIGN_OR_RETURN(
      const Session::TaskId id,
      session_->AddTask({training_model_, outputs, training,
                         updates ? memory_budget_ : std::nullopt, strategy}));
  return training_tasks_[{parts, updates}] = id;
}

absl::StatusOr<TensorMap> Trainer::Train(const Parts& parts, bool updates) {
  ABSL_ASSIGN_OR_RETURN(const Session::TaskId task,
                        TrainingTask(parts.count, updates));
  absl::StatusOr<TensorMap> results = session_->Run(task, parts.batch);
  ABSL_RETURN_IF_ERROR(parts.Explain(results.status()));
  return results;
}

absl::StatusOr<Parts> Trainer::Cut(const TensorMap& batch, Rows rows) const {
  PartRule rule = {.count = strategy_.parts(),
                   .can_mask = stock_loss_.has_value()};
  if (rows == Rows::kAny) rule.rows = FixedBatchSize(inputs_);
  return CutIntoParts(batch, rule);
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
  ABSL_ASSIGN_OR_RETURN(const Parts parts, Cut(batch, rows));
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(TensorMap results, Train(parts, /*updates=*/true));
  ++steps_;
  ABSL_RETURN_IF_ERROR(WriteRates());
  return ReadMeasurement(batch, results);
}

absl::StatusOr<TensorMap> Trainer::Gradients(const TensorMap& batch) {
  ABSL_ASSIGN_OR_RETURN(const Parts parts, Cut(batch, Rows::kAsModel));
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(TensorMap results, Train(parts, /*updates=*/false));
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
  ABSL_ASSIGN_OR_RETURN(const Parts parts, Cut(batch, rows));
  const std::scoped_lock lock(mutex_);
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
  if (training_.mean) {
    whole.loss /= static_cast<double>(std::max<int64_t>(whole.count, 1));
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
  const auto read = [&](const std::string& name) {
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
  for (const std::string& name : TrainedNames(choices_)) {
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
  if (labels.rank() > 0) labels.shape[0] *= parts.count;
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
