// Data for a training loop.

#ifndef BENDAY_FRONTEND_BATCHES_H_
#define BENDAY_FRONTEND_BATCHES_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "frontend/trainer.h"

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

  // A digest of all that decides the batches, which resuming compares. Without
  // one it compares the rows, and so reads the data again unless it cannot.
  std::function<absl::StatusOr<std::string>()> fingerprint;
  bool can_reread = true;

  std::optional<int64_t> batch_size;  // If they were split from one whole.
};

// The digests of the batches of some data add up to one that does not depend on
// the order of its rows, nor on how they are split.
uint64_t DigestRows(const TensorMap& batch);

// Splits tensors of equal length along their first axes, into batches for a
// model with these `inputs`. Those that have no rows go whole into each. The
// last batch may be short. By default `batch_size` is 32, rounded up to a
// multiple of any size that the inputs fix. The result shares the elements.
// Refuses inputs that have their batch on another axis.
absl::StatusOr<Batches> SplitIntoBatches(
    const std::vector<ValueInfo>& inputs, TensorMap data,
    std::optional<int64_t> batch_size = std::nullopt);

// Better, since the model itself tells which tensors have rows. For one with
// running statistics, a last batch of less than half the size takes rows from
// the one before.
absl::StatusOr<Batches> SplitIntoBatches(
    Trainer& trainer, TensorMap data,
    std::optional<int64_t> batch_size = std::nullopt);

// This rank's rows of each batch of `data`, which every rank must have whole.
// An error on one rank, in the data or in a visitor, stops all at one batch.
// The result refers to the trainer, which must have ranks.
absl::StatusOr<Batches> DivideAmongRanks(Trainer& trainer, Batches data);

}  // namespace benday

#endif  // BENDAY_FRONTEND_BATCHES_H_
