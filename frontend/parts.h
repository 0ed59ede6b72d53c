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

// The size of the first axis, if any of these inputs fixes it.
std::optional<int64_t> FixedBatchSize(const std::vector<ValueInfo>& inputs);

struct PartRule {
  int64_t count = 1;            // How many to aim for.
  std::optional<int64_t> rows;  // Of each part. Overrides `count`.

  // Whether the loss ignores the rows that kRealRows marks as padding.
  bool may_pad = false;
};

struct Parts {
  // Shares the elements of `batch`, and holds only as long as that does.
  TensorMap At(int64_t index) const;

  TensorMap batch;  // With any padding, and then kRealRows.
  int64_t count = 1;
};

// Scalars belong to every part. Without padding there may be more parts than
// the rule asks for, so that they come out equal.
absl::StatusOr<Parts> CutIntoParts(const TensorMap& batch,
                                   const PartRule& rule);

}  // namespace benday

#endif  // BENDAY_FRONTEND_PARTS_H_
