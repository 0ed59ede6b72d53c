// Trains a model.
//
//   ABSL_ASSIGN_OR_RETURN(Model model, ReadOnnx("model.onnx"));
//   ABSL_ASSIGN_OR_RETURN(
//       std::unique_ptr<Trainer> trainer,
//       Trainer::Create(registry, std::move(model),
//                       {.loss = "cross_entropy",
//                        .optimizer = {"adamw", {{"lr", 1e-3}}}}));
//   ABSL_ASSIGN_OR_RETURN(Measurement before, trainer->Step(batch));
//   ABSL_RETURN_IF_ERROR(trainer->Export("tuned.onnx"));

#ifndef BENDAY_FRONTEND_TRAINER_H_
#define BENDAY_FRONTEND_TRAINER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "core/session/session.h"
#include "frontend/loss.h"
#include "frontend/non_finite.h"
#include "frontend/optimizer.h"
#include "frontend/parts.h"
#include "frontend/runner.h"
#include "frontend/saved_state.h"
#include "frontend/trainable.h"

namespace benday {

struct TrainerOptions {
  Loss loss;
  Optimizer optimizer;

  // What the loss and `num_classes` apply to; by default the first output.
  std::string output;

  // Gives the model a new last layer: see AddClassifier().
  std::optional<int64_t> num_classes;

  WeightSelection weights;
  std::optional<double> clip_norm;  // A bound on the norm of all gradients.

  // With a communicator, such as that of JoinMpiJob(), the run is distributed.
  SessionOptions session = {.device = kDefaultDevice};

  // Cuts each batch into this many parts, which the model sees in turn. They
  // are weighted by their labels, so a stock loss is that of the whole batch.
  int64_t accumulate = 1;

  std::optional<int64_t> memory_budget;  // A bound on a step's peak_bytes().

  // Divides each batch among this many copies of the model, and so into
  // `replicas` times `accumulate` parts.
  int64_t replicas = 1;

  Strategy strategy;  // All but its numbers of parts.

  // Keeps a half-precision model's weights and arithmetic as its file has them.
  // Nothing then guards against updates that are too small to register.
  bool keep_halves = false;

  // Instead of `clip_norm`: a bound on the norm of each gradient on its own, or
  // on the size of each element.
  std::optional<double> clip_tensor_norm;
  std::optional<double> clip_value;

  // Each rank, or else each replica, keeps only a piece of the optimizer's
  // state.
  bool shard_optimizer = false;
};

// What a batch may hold if the model fixes the batch size.
enum class Rows : uint8_t {
  kAsModel,  // That many rows, times `accumulate`.
  kAny,      // Any number, in as many parts as it takes.
};

// Updates are too small for half precision to register.
inline DType MasterType(DType dtype) {
  return dtype == DType::kF64 ? dtype : DType::kF32;
}

// How a model does on one batch.
struct Measurement {
  double loss = 0;

  // What the loss is a mean of: a stock loss's labels, or else the batch's
  // rows.
  int64_t count = 0;
  std::optional<int64_t> correct;  // Of those, if they are classes.
};

// Thread-safe: calls take turns. A call that fails changes nothing. A batch has
// the model's inputs, and the loss's, by name; it is read only during the call.
// Tensors that are returned belong to the caller.
//
// In a distributed run, all ranks call Create(), Step(), Gradients(), Measure()
// and Restore() together, each with a batch of its own that may have no rows.
// They get the result for all the rows, or else the same error. The same goes
// for Save() with `shard_optimizer`. Only rank 0 writes and reads files.
class Trainer {
 public:
  // Takes over the weights, unless a copy of `model` still shares them. The
  // registry must outlive the trainer.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(
      const Registry& registry, Model model, const TrainerOptions& options);

  // Makes one update, and returns how the model did before it.
  absl::StatusOr<Measurement> Step(const TensorMap& batch,
                                   Rows rows = Rows::kAsModel);

  // Of the trainable set, before any clipping. Changes nothing.
  absl::StatusOr<TensorMap> Gradients(const TensorMap& batch);

  // These two use the inference form of the model. Predict() gives the outputs
  // that `inputs` determine.
  absl::StatusOr<TensorMap> Predict(const TensorMap& inputs);
  absl::StatusOr<Measurement> Measure(const TensorMap& batch,
                                      Rows rows = Rows::kAsModel);

  // A copy of the trainable set. Half-precision weights come as their masters.
  absl::StatusOr<TensorMap> Parameters() const;

  // As in Session, for a step. The labels of a stock loss may be left out.
  absl::StatusOr<MemoryPlan> Plan(const TensorMap& batch);
  absl::StatusOr<std::string> Report(const TensorMap& batch);
  absl::StatusOr<std::string> DumpIr(const TensorMap& batch,
                                     std::string_view after_pass);

  // Writes the inference form of the model with the present weights, and with
  // `metadata` added to its own. Refuses weights that are not finite.
  absl::Status Export(const std::string& path,
                      const Metadata& metadata = {}) const;

  // All that is needed to continue bit for bit, hyperparameters included.
  // Save() refuses weights that are not finite. Restore() shows the `notes` to
  // `accept`, if given, which may still refuse the file.
  absl::Status Save(const std::string& path, const Metadata& notes = {}) const;
  absl::Status Restore(
      const std::string& path,
      const std::function<absl::Status(Metadata notes)>& accept = nullptr);

  // That of the next step. Setting it compiles nothing, and leaves the rates of
  // overrides as they are.
  double learning_rate() const;
  Schedule schedule() const;
  absl::Status SetSchedule(const Schedule& schedule);

  int64_t steps() const;  // The updates made so far.
  int64_t seed() const;

  // What a batch holds, what the model gives, and why each initializer trains
  // or does not.
  const std::vector<ValueInfo>& inputs() const { return inputs_; }
  const std::vector<ValueInfo>& outputs() const {
    return exported_.graph.outputs;
  }
  const std::vector<WeightChoice>& choices() const { return choices_; }

  // Null unless there are several.
  Communicator* ranks() const { return ranks_.get(); }
  bool writes() const { return ranks_ == nullptr || ranks_->rank() == 0; }

  // Runs `work`, with Communicator::ShareErrors() if there are several ranks.
  absl::Status Together(absl::FunctionRef<absl::Status()> work) const;

 private:
  explicit Trainer(const Registry& registry) : registry_(registry) {}

  // The stages of Create().
  absl::Status Build(Model model, const TrainerOptions& options);
  absl::StatusOr<Model> Extend(Model model, const TrainerOptions& options);
  absl::Status AddLoss(ModelBuilder& builder, const Loss& loss,
                       const std::vector<std::string>& outputs);
  absl::Status MoveToSession(Model& model, std::vector<std::string> names,
                             bool keep_halves);
  absl::Status Prepare(Model model, const TrainerOptions& options);
  absl::Status ChooseStrategy(const TrainerOptions& options);
  absl::Status CompareWithOtherRanks(const TrainerOptions& options) const;

  absl::StatusOr<Measurement> ReadMeasurement(const TensorMap& batch,
                                              const TensorMap& results) const;

  std::vector<std::string> TrainedNames() const;
  absl::StatusOr<Parts> Cut(const TensorMap& batch, Rows rows) const;

  Strategy StrategyFor(int64_t parts) const;

  // These need the lock.
  absl::StatusOr<Session::TaskId> TrainingTask(int64_t parts, bool updates);
  absl::StatusOr<TensorMap> Train(const TensorMap& batch, Rows rows,
                                  bool updates);
  absl::StatusOr<Measurement> SumOverParts(const TensorMap& batch, Rows rows);
  absl::StatusOr<TensorMap> Infer(const std::vector<std::string>& outputs,
                                  const TensorMap& inputs);
  absl::StatusOr<Parts> CutWithLabels(const TensorMap& batch) const;
  absl::Status Diagnose(const absl::Status& refusal, const Parts& parts);
  absl::Status WriteRates();
  absl::Status RestoreFrom(
      const std::string& path,
      const std::function<absl::Status(Metadata notes)>& accept);

  // So do these, which are only for distributed runs.
  absl::Status AgreeOnStep(std::string_view what, int64_t rows) const;
  absl::Status SumOverRanks(Measurement& measurement, bool with_loss) const;
  absl::Status AverageStatistics(int64_t rows);
  absl::Status ShareSummary(SavedState& state) const;  // All but variables.
  absl::StatusOr<Tensor> FromFirstRank(const Tensor& value) const;

  const Registry& registry_;
  std::shared_ptr<Communicator> ranks_;

  // Variables are placeholders in all three models.
  Model exported_;
  std::shared_ptr<const Model> training_model_;
  std::shared_ptr<const Model> inference_model_;  // With the loss.

  std::vector<ValueInfo> inputs_;
  std::vector<WeightChoice> choices_;
  std::vector<std::string> statistics_;  // The running ones.
  std::string output_;
  std::optional<StockLoss> stock_loss_;
  LossTensors loss_;
  Training training_;
  Strategy strategy_;
  std::optional<int64_t> memory_budget_;

  // Each output of the model, and the inputs that it depends on.
  std::vector<std::pair<std::string, std::vector<std::string>>> needs_;

  mutable std::mutex mutex_;
  std::unique_ptr<Session> session_;
  // By the number of parts, and whether the task updates.
  std::map<std::pair<int64_t, bool>, Session::TaskId> training_tasks_;
  std::map<std::vector<std::string>, Session::TaskId> inference_tasks_;
  std::optional<LossTracer> tracer_;
  std::unique_ptr<LearningRates> rates_;
  std::vector<double> written_rates_;  // What the session has, by group.
  int64_t steps_ = 0;
  int64_t seed_ = 0;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINER_H_
