// Rewrites a loss so that each part of a batch computes it from the sums of the
// whole batch.

#ifndef BENDAY_FRONTEND_ROWS_SUMMED_LOSS_H_
#define BENDAY_FRONTEND_ROWS_SUMMED_LOSS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "frontend/rows/loss_form.h"

namespace benday {

// An input, an f64 scalar: how many parts the whole batch has.
inline constexpr char kPartCount[] = "benday/parts";

// The input, of f64, that takes the total of such a tensor over the parts.
std::string TotalInputName(const std::string& sum);
TensorType TotalType(int64_t elements);

// Adds to those inputs the `sums` of that many parts, which are stacked. Of no
// parts, the sums are those of one, and count as zeros.
absl::Status AddToTotals(const TensorMap& sums, int64_t parts,
                         TensorMap& totals);

enum class SummedFor : uint8_t {
  // The mean over the parts has the whole batch's loss and gradients.
  kTraining,
  // Any one part gives the whole batch's loss, without running the network.
  kEvaluation,
};

// Returns the tensors whose totals the loss then takes. They leave out the
// filler that kRealRows marks, which the model must have as an input.
std::vector<std::string> SumLossOverParts(Model& model, const LossForm& form,
                                          SummedFor purpose);

}  // namespace benday

#endif  // BENDAY_FRONTEND_ROWS_SUMMED_LOSS_H_
