// Data for a training loop.

#ifndef BENDAY_FRONTEND_BATCHES_H_
#define BENDAY_FRONTEND_BATCHES_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/communicator.h"

namespace benday {

// Batches that can be gone through again and again.
struct Batches {
  using Visitor = std::function<absl::Status(const TensorMap& batch)>;

  // Visits each batch, and stops at the first error, which it returns. With a
  // `shuffle` key the order may be random, but is the same for the same key.
  std::function<absl::Status(std::optional<uint64_t> shuffle, const Visitor&)>
      for_each;

  std::optional<int64_t> count;  // If it is known.

  // Whether any process with the same data gets the very same batches.
  bool repeatable = false;
};

// Splits tensors of equal length along their first axes, into batches for a
// model with these `inputs`. The last may be short. By default `batch_size` is
// 32, rounded up to a multiple of any size that the inputs fix. The result
// shares the elements. Refuses inputs that have their batch on another axis.
absl::StatusOr<Batches> SplitIntoBatches(
    const std::vector<ValueInfo>& inputs, TensorMap data,
    std::optional<int64_t> batch_size = std::nullopt);

// This rank's rows of each batch of `data`, which every rank must have whole.
// An error on one rank, in the data or in a visitor, stops all at one batch.
// The result refers to `ranks`.
absl::StatusOr<Batches> DivideAmongRanks(Communicator& ranks,
                                         const std::vector<ValueInfo>& inputs,
                                         Batches data);

}  // namespace benday

#endif  // BENDAY_FRONTEND_BATCHES_H_
