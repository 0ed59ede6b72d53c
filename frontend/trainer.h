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
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/budget.h"
#include "core/plugin/registry.h"
#include "frontend/measurement.h"      // IWYU pragma: export
#include "frontend/trainer_options.h"  // IWYU pragma: export

namespace benday {

// A linear layer whose weight and bias train, by the names of its tensors.
struct LastLayer {
  std::string features;
  std::string weight;
  std::string bias;
  bool classes_first = false;  // Among the axes of the weight.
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
// In a distributed run, all ranks call Create(), Step(), Gradients(),
// Measure(), SetParameters() and Restore() together, each with a batch of its
// own that may have no rows. They get the result for all the rows, or else the
// same error. The same goes for Save() with `shard_optimizer`. Only rank 0
// writes and reads files.
class Trainer {
 public:
  // Takes over the weights, unless a copy of `model` still shares them. The
  // registry must outlive the trainer.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(
      const Registry& registry, Model model, const TrainerOptions& options);

  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  virtual ~Trainer() = default;

  // Makes one update, and returns how the model did before it. If the model
  // fixes its batch size, `batch` must have that many rows times `accumulate`.
  // Fit() takes any number.
  virtual absl::StatusOr<Measurement> Step(const TensorMap& batch) = 0;

  // Returns the gradient of each weight that trains, before any clipping.
  // Changes nothing.
  virtual absl::StatusOr<TensorMap> Gradients(const TensorMap& batch) = 0;

  // Returns the gradients of the loss by these inputs, for this batch alone,
  // which is not cut into parts. Changes nothing.
  virtual absl::StatusOr<TensorMap> InputGradients(
      const TensorMap& batch, const std::vector<std::string>& inputs) = 0;

  // Runs the inference form of the model, which has no dropout, and returns
  // the outputs that `inputs` determine.
  virtual absl::StatusOr<TensorMap> Predict(const TensorMap& inputs) = 0;

  // Likewise, for any tensors of the model.
  virtual absl::StatusOr<TensorMap> Compute(
      const TensorMap& inputs, const std::vector<std::string>& tensors) = 0;

  // Returns how that form does on a batch.
  virtual absl::StatusOr<Measurement> Measure(const TensorMap& batch) = 0;

  // Returns a copy of the weights that train. Those of half precision come as
  // their masters.
  virtual absl::StatusOr<TensorMap> Parameters() const = 0;

  // Replaces some of them, and leaves the optimizer's state. All ranks get the
  // values of the first.
  virtual absl::Status SetParameters(const TensorMap& values) = 0;

  // The layer that gives the logits, if they come straight from one.
  virtual std::optional<LastLayer> last_layer() const = 0;

  // Writes the inference form with the present weights as an ONNX file, and
  // adds `metadata` to the model's own. Refuses weights that are not finite.
  virtual absl::Status Export(const std::string& path,
                              const Metadata& metadata) const = 0;
  absl::Status Export(const std::string& path) const {
    return Export(path, {});
  }

  // Writes LoRA's branches, and any layer that trains whole, as PEFT does.
  virtual absl::Status SaveAdapter(const std::string& folder) const = 0;

  // A bound on the size of the exported file.
  virtual int64_t ExportBytes() const = 0;

  // Writes all that is needed to continue bit for bit, hyperparameters
  // included. Refuses weights that are not finite.
  virtual absl::Status Save(const std::string& path) const = 0;

  // Continues from such a file, which must be of the same model and optimizer.
  virtual absl::Status Restore(const std::string& path) = 0;

  // These three describe a step on a batch like this one, as those of Session
  // do, and change nothing. The labels of a stock loss may be left out.
  virtual absl::StatusOr<MemoryPlan> Plan(const TensorMap& batch) = 0;
  virtual absl::StatusOr<std::string> Report(const TensorMap& batch) = 0;
  virtual absl::StatusOr<std::string> DumpIr(const TensorMap& batch,
                                             std::string_view after_pass) = 0;

  // Replaces the learning rate's schedule, and scales the rates of overrides
  // alike. Compiles nothing.
  virtual absl::Status SetSchedule(const Schedule& schedule) = 0;
  virtual Schedule schedule() const = 0;
  virtual double learning_rate() const = 0;  // Of the next step.

  // Whether the Precision among the session's options rounds on its device.
  virtual bool rounds_to_bfloat16() const = 0;

  virtual int64_t steps() const = 0;  // The updates made so far.

  // What a batch holds, and what the model gives.
  virtual const std::vector<ValueInfo>& inputs() const = 0;
  virtual const std::vector<ValueInfo>& outputs() const = 0;

  // Says for each initializer whether it trains, and why.
  virtual std::vector<WeightChoice> choices() const = 0;

 private:
  friend class TrainerImpl;  // The only kind, which the loops rely on.

  Trainer() = default;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINER_H_
