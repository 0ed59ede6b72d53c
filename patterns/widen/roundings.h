// Tells the casts to a half that are part of a model's function from those
// that only choose the precision in which it is computed.

#ifndef BENDAY_PATTERNS_WIDEN_ROUNDINGS_H_
#define BENDAY_PATTERNS_WIDEN_ROUNDINGS_H_

#include <set>

#include "core/base/dtype.h"
#include "core/ir/graph.h"

namespace benday::widen {

inline bool IsHalf(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16;
}

// In the graph and its regions. A model that computes nothing in halves can
// have no other reason for a cast than its rounding. One that does is full of
// casts there and back, which converters leave; a rounding is meant only where
// the model goes on with both the rounded value and the exact one.
std::set<const Node*> DeliberateRoundings(const Graph& graph);

}  // namespace benday::widen

#endif  // BENDAY_PATTERNS_WIDEN_ROUNDINGS_H_
