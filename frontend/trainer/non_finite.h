// Finds where infinities and NaNs came from, for messages.

#ifndef BENDAY_FRONTEND_TRAINER_NON_FINITE_H_
#define BENDAY_FRONTEND_TRAINER_NON_FINITE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/session/session.h"
#include "patterns/strategy/strategy.h"

namespace benday {

// For a variable that is about to be written to a file after `steps` updates.
absl::Status CheckFiniteToWrite(std::string_view name, const Tensor& value,
                                int64_t steps);

// The error for a step whose kUnsoundResult is not finite.
absl::Status BlameUpdate(const Session& session, int64_t step);

// Adds to `refusal` which of `gradients`, by GradientName(), are not finite.
absl::Status BlameGradients(const absl::Status& refusal,
                            const std::vector<WeightGroup>& groups,
                            const TensorMap& gradients);

// Runs a refused step's forward pass again, with the same random values, and
// follows what is not finite from the loss back to its origin. An infinity that
// does no harm, as in an attention mask, is therefore not blamed.
class LossTracer {
 public:
  // The session must outlive the tracer. No variable of it is changed.
  LossTracer(Session& session, std::shared_ptr<const Model> model,
             std::string loss)
      : session_(session), model_(std::move(model)), loss_(std::move(loss)) {}

  // Adds the origin to `refusal`, if it can be found. The strategy must be the
  // same whenever its number of parts is.
  absl::Status Blame(const absl::Status& refusal, const Strategy& strategy,
                     const TensorMap& batch);

 private:
  // A scaled sum of each tensor that the loss depends on, in the first part of
  // the batch where the loss is not finite.
  using Sums = std::map<std::string, double>;

  absl::Status AddProbes();
  absl::StatusOr<Sums> Probe(const Strategy& strategy, const TensorMap& batch);
  std::string DescribeOrigin(const Sums& sums) const;

  Session& session_;
  std::shared_ptr<const Model> model_;
  std::string loss_;

  std::shared_ptr<const Model> probed_;
  std::vector<std::pair<std::string, std::string>> probes_;  // Tensor and sum.
  std::map<int64_t, std::vector<Session::TaskId>> tasks_;    // By parts.
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINER_NON_FINITE_H_
