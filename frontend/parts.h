// Cuts a batch into the equal parts that a model sees in turn.

#ifndef BENDAY_FRONTEND_PARTS_H_
#define BENDAY_FRONTEND_PARTS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"

namespace benday {

// The size of the first axis, if all inputs that have one fix it alike.
std::optional<int64_t> FixedBatchSize(const std::vector<ValueInfo>& inputs);

// Refuses inputs whose names for their axes put the batch elsewhere.
absl::Status CheckBatchIsFirst(const std::vector<ValueInfo>& inputs);

// The size of the first axis, which all but scalars must share.
absl::StatusOr<int64_t> CountBatchRows(const TensorMap& batch);

// An optional input, an f64 scalar: the rows that each part stands for. It
// weights the parts of different ranks where the loss counts no labels.
inline constexpr char kPartRows[] = "benday/part_rows";

struct PartRule {
  int64_t count = 1;            // How many to aim for.
  std::optional<int64_t> rows;  // Of each part. Overrides `count`.

  // Whether the loss ignores the rows that kRealRows marks as padding.
  bool can_mask = false;
};

struct Parts {
  // Shares the elements of `batch`, and holds only as long as that does.
  TensorMap At(int64_t index) const;

  // Says that the shapes and positions in an error are those of a part.
  absl::Status Explain(const absl::Status& status) const;

  TensorMap batch;    // With any padding, and then kRealRows.
  int64_t count = 1;  // 0 for a rank without rows.
};

// Scalars belong to every part. To avoid padding that the loss would count,
// there may be more parts than `count`.
absl::StatusOr<Parts> CutIntoParts(const TensorMap& batch,
                                   const PartRule& rule);

// For a rank whose `batch` has no rows: no parts, and that many `rows` of zeros
// for the step to be compiled for.
absl::StatusOr<Parts> NoParts(const TensorMap& batch, int64_t rows);

}  // namespace benday

#endif  // BENDAY_FRONTEND_PARTS_H_
