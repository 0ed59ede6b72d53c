// Gives a cross entropy its logits, whatever activation the model ends in.

#ifndef BENDAY_OPS_LOSSES_LOGITS_H_
#define BENDAY_OPS_LOSSES_LOGITS_H_

#include <cstdint>
#include <optional>

#include "ops/op_builder.h"

namespace benday::loss_op {

// Each has the shape of the node's output, and at least f32.

struct ClassLogits {
  Value values;
  std::optional<int64_t> softmax_axis;
};

// For a node of kCrossEntropy: scores to take the softmax of.
ClassLogits LogitsOfClasses(OpBuilder b, const Node& loss);

// For a node of kBinaryCrossEntropy: scores whose sigmoids are the model's
// probabilities.
Value LogOdds(OpBuilder b, const Node& loss);

}  // namespace benday::loss_op

#endif  // BENDAY_OPS_LOSSES_LOGITS_H_
