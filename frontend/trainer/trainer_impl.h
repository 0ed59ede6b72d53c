// The trainer as the rest of the front end sees it. Each file of this folder
// that has no header of its own holds some of its members.

#ifndef BENDAY_FRONTEND_TRAINER_TRAINER_IMPL_H_
#define BENDAY_FRONTEND_TRAINER_TRAINER_IMPL_H_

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
#include "frontend/checkpoints/saved_state.h"
#include "frontend/checkpoints/settings.h"
#include "frontend/rows/batch_axis.h"
#include "frontend/rows/parts.h"
#include "frontend/trainer.h"
#include "frontend/trainer/setup.h"

namespace benday {

// What a batch may hold if the model fixes the batch size.
enum class Rows : uint8_t {
  kAsModel,  // That many rows, times `accumulate`.
  kAny,      // Any number, in as many parts as it takes.
};

class TrainerImpl final : public Trainer {
 public:
  static TrainerImpl& Of(Trainer& trainer) {
    return static_cast<TrainerImpl&>(trainer);
  }

  absl::StatusOr<Measurement> Step(const TensorMap& batch) override {
    return Step(batch, Rows::kAsModel);
  }
  absl::StatusOr<TensorMap> Gradients(const TensorMap& batch) override;
  absl::StatusOr<TensorMap> InputGradients(
      const TensorMap& batch, const std::vector<std::string>& inputs) override;
  absl::StatusOr<TensorMap> Predict(const TensorMap& inputs) override;
  absl::StatusOr<TensorMap> Compute(
      const TensorMap& inputs,
      const std::vector<std::string>& tensors) override;
  absl::StatusOr<Measurement> Measure(const TensorMap& batch) override {
    return Measure(batch, Rows::kAsModel);
  }
  absl::StatusOr<TensorMap> Parameters() const override;
  absl::Status SetParameters(const TensorMap& values) override;
  std::optional<LastLayer> last_layer() const override;
  absl::Status Export(const std::string& path,
                      const Metadata& metadata) const override;
  absl::Status SaveAdapter(const std::string& folder) const override;
  int64_t ExportBytes() const override;
  absl::Status Save(const std::string& path) const override {
    return Save(path, {});
  }
  absl::Status Restore(const std::string& path) override {
    return Restore(path, nullptr);
  }
  absl::StatusOr<MemoryPlan> Plan(const TensorMap& batch) override;
  absl::StatusOr<std::string> Report(const TensorMap& batch) override;
  absl::StatusOr<std::string> DumpIr(const TensorMap& batch,
                                     std::string_view after_pass) override;
  absl::Status SetSchedule(const Schedule& schedule) override;
  Schedule schedule() const override;
  double learning_rate() const override;
  bool rounds_to_bfloat16() const override;
  int64_t steps() const override;
  const std::vector<ValueInfo>& inputs() const override {
    return axis_.inputs();
  }
  const std::vector<ValueInfo>& outputs() const override { return outputs_; }
  std::vector<WeightChoice> choices() const override;

  absl::StatusOr<Measurement> Step(const TensorMap& batch, Rows rows);
  absl::StatusOr<Measurement> Measure(const TensorMap& batch, Rows rows);

  // For the rows of `earlier` and of `batch` together, as if they were one
  // batch. Where the loss allows no such sum, the result says why, and has the
  // mean.
  absl::StatusOr<Measurement> MeasureMore(const Measurement& earlier,
                                          const TensorMap& batch, Rows rows);

  // Restore() shows the `notes` to `accept`, if given, which may still refuse
  // the file.
  absl::Status Save(const std::string& path, const Metadata& notes) const;
  absl::Status Restore(
      const std::string& path,
      const std::function<absl::Status(Metadata notes)>& accept);
  int64_t CheckpointBytes() const;  // A bound.

  LearningRates rates() const;
  int64_t seed() const;

  // The options that decide the result of a run, as it was created.
  const Settings& settings() const { return settings_; }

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
  friend class Trainer;  // For Create().

  // A batch with all that a step on it needs.
  struct Prepared {
    Parts parts;
    StepModel* model = nullptr;
  };

  explicit TrainerImpl(const Registry& registry) : registry_(registry) {}

  // The parts of Create().
  absl::Status Build(Model model, const TrainerOptions& options);
  absl::Status ChooseStrategy(const TrainerOptions& options);
  absl::Status CompareWithOtherRanks() const;

  Strategy StrategyFor(int64_t parts) const;
  bool IsSummed(const Parts& parts) const;
  absl::StatusOr<Measurement> ReadMeasurement(const TensorMap& results,
                                              int64_t rows) const;
  Measurement ReadCounts(const TensorMap& results, int64_t rows) const;

  // These need the lock.
  absl::StatusOr<TensorMap> AsParameters(const TensorMap& values) const;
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

#endif  // BENDAY_FRONTEND_TRAINER_TRAINER_IMPL_H_
