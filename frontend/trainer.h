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
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/fork.h"
#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "core/session/session.h"
#include "frontend/batch_axis.h"
#include "frontend/measurement.h"  // IWYU pragma: export
#include "frontend/parts.h"
#include "frontend/saved_state.h"
#include "frontend/settings.h"
#include "frontend/setup.h"
#include "frontend/trainer_options.h"  // IWYU pragma: export

namespace benday {

// What a batch may hold if the model fixes the batch size.
enum class Rows : uint8_t {
  kAsModel,  // That many rows, times `accumulate`.
  kAny,      // Any number, in as many parts as it takes.
};

// Thread-safe: calls take turns. A batch has the model's inputs, and the
// loss's, by name; it is read only during the call. Tensors that are returned
// belong to the caller.
//
// A call that fails changes nothing, with one exception. A large model's
// weights are updated as their gradients arrive, so a step may find one that is
// not finite too late. It then fails with absl::DataLossError, and so does
// every step until Restore().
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

  // For the rows of `earlier` and of `batch` together, as if they were one
  // batch. Where the loss allows no such sum, the result says why, and has the
  // mean.
  absl::StatusOr<Measurement> MeasureMore(const Measurement& earlier,
                                          const TensorMap& batch, Rows rows);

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

  // Bounds on the sizes of those two files.
  int64_t ExportBytes() const;
  int64_t CheckpointBytes() const;

  // That of the next step. Setting it compiles nothing, and scales the rates of
  // overrides alike.
  double learning_rate() const;
  Schedule schedule() const;
  absl::Status SetSchedule(const Schedule& schedule);

  LearningRates rates() const;

  // The options that decide the result of a run, as it was created.
  const Settings& settings() const { return settings_; }

  int64_t steps() const;  // The updates made so far.
  int64_t seed() const;

  // What a batch holds, what the model gives, and why each initializer trains
  // or does not.
  const std::vector<ValueInfo>& inputs() const { return axis_.inputs(); }
  const std::vector<ValueInfo>& outputs() const { return outputs_; }
  std::vector<WeightChoice> choices() const;

  // For those who cut data into batches.
  const BatchAxis& batch_axis() const { return axis_; }
  absl::StatusOr<RowLayout> LayoutOf(const TensorMap& data);
  bool has_running_statistics() const;

  // Whether a batch like this one can be cut into parts of the model's size.
  absl::Status CheckCanCut(const TensorMap& batch);

  // Null unless there are several.
  Communicator* ranks() const { return ranks_.get(); }
  bool writes() const { return ranks_ == nullptr || ranks_->rank() == 0; }

  // Runs `work`, with Communicator::ShareErrors() if there are several ranks.
  absl::Status Together(absl::FunctionRef<absl::Status()> work) const;

 private:
  // A batch with all that a step on it needs.
  struct Prepared {
    Parts parts;
    StepModel* model = nullptr;
  };

  explicit Trainer(const Registry& registry) : registry_(registry) {}

  // The stages of Create().
  absl::Status Build(Model model, const TrainerOptions& options);
  absl::Status ChooseStrategy(const TrainerOptions& options);
  absl::Status CompareWithOtherRanks() const;

  Strategy StrategyFor(int64_t parts) const;
  bool IsSummed(const Parts& parts) const;
  absl::StatusOr<Measurement> ReadMeasurement(const TensorMap& results,
                                              int64_t rows) const;

  // These need the lock.
  absl::StatusOr<Parts> Cut(const TensorMap& batch, Rows rows);
  absl::StatusOr<StepModel*> ModelFor(const Parts& parts);
  absl::StatusOr<std::pair<Session::TaskId, TensorMap>> StepToShow(
      const TensorMap& batch, bool runs);
  absl::Status AddTotals(Prepared& step, int64_t all_parts);
  absl::StatusOr<Session::TaskId> TrainingTask(Setup& setup, StepModel& model,
                                               int64_t parts,
                                               bool updates) const;
  absl::StatusOr<TensorMap> Train(const TensorMap& batch, Rows rows,
                                  bool updates);
  absl::Status Diagnose(const absl::Status& refusal, const Prepared& step);
  absl::StatusOr<TensorMap> Infer(StepModel& model,
                                  const std::vector<std::string>& outputs,
                                  const TensorMap& inputs);
  absl::StatusOr<Measurement> MeasureParts(const Parts& parts);
  absl::StatusOr<Measurement> MeasureBySums(const Measurement& earlier,
                                            const Parts& parts);
  absl::Status WriteRates();
  absl::StatusOr<std::unique_ptr<Setup>> Migrate(const SavedState& state);
  absl::Status RestoreFrom(
      const std::string& path,
      const std::function<absl::Status(Metadata notes)>& accept);

  // So do these, which are only for distributed runs.
  absl::StatusOr<int64_t> AgreeOnStep(std::string_view what,
                                      int64_t parts) const;
  absl::Status SumOverRanks(Measurement& measurement, bool with_loss) const;
  absl::Status SumOverRanks(TensorMap& totals) const;
  absl::Status AverageStatistics(int64_t rows);
  absl::Status ShareSummary(SavedState& state) const;  // All but variables.
  absl::StatusOr<Tensor> FromFirstRank(const Tensor& value) const;

  const Registry& registry_;
  std::shared_ptr<Communicator> ranks_;
  TrainerOptions options_;  // A loss function has given way to its result.
  Settings settings_;
  Strategy strategy_;
  BatchAxis axis_{{}};
  std::vector<ValueInfo> outputs_;

  mutable ForkSafeMutex mutex_;
  std::unique_ptr<Setup> setup_;
  std::unique_ptr<ModelWithLoss> source_;     // Until a variable changes.
  std::map<std::string, RowLayout> layouts_;  // By signature.
  std::set<std::pair<std::string, int64_t>> shared_inputs_;  // In those.
  std::vector<double> written_rates_;  // What the session has, by group.
  absl::Status soundness_;             // Of the variables.
  int64_t steps_ = 0;
  int64_t seed_ = 0;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINER_H_
