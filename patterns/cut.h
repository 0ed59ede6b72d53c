// How a node is computed in equal slices of one axis.

#ifndef BENDAY_PATTERNS_CUT_H_
#define BENDAY_PATTERNS_CUT_H_

#include <cstdint>
#include <optional>

#include "ops/op_builder.h"

namespace benday {

struct SliceIndex {
  int64_t index;
  int64_t count;
};

// On a slice of each input, the node gives that slice of each output.
struct Cut {
  static constexpr int64_t kWhole = -1;   // Every slice reads all of the input.
  static constexpr int64_t kSummed = -2;  // The slices' outputs add up.

  Ints inputs;     // For each an axis, or kWhole.
  int64_t output;  // An axis, or kSummed.
};

// The cut in which `input` is in `count` slices along `axis`, whose size they
// divide. There is none if the node mixes the positions on that axis.
std::optional<Cut> FollowCut(const Node& node, int input, int64_t axis,
                             int64_t count);

// `axis` may be Cut::kWhole.
Value SliceOf(OpBuilder b, Value value, int64_t axis, SliceIndex slice);

// Emits one slice of `node`, on `inputs` that are sliced as `cut` says.
Values EmitSlice(Builder& b, const Node& node, const Cut& cut, Values inputs,
                 SliceIndex slice);

}  // namespace benday

#endif  // BENDAY_PATTERNS_CUT_H_
