// The keys and meanings of the composites and notes behind ai.graphcore.

#ifndef BENDAY_OPS_GRAPHCORE_VOCABULARY_H_
#define BENDAY_OPS_GRAPHCORE_VOCABULARY_H_

#include "ops/vocabulary.h"  // IWYU pragma: export

namespace benday::op {

// l1_loss(x) scale=F total=0: F * abs(x) or, with the flag, the sum of that as
// a scalar. Its gradient is computed in the type of x.
inline constexpr Key kL1Loss = "l1_loss";

// bounded_log(x) floor=F slope_floor=G: log(max(x, F)), whose derivative is
// taken to be 1 / max(x, G), also below the floor. Elementwise.
inline constexpr Key kBoundedLog = "bounded_log";

// zero_slope(y, x): y, which is a step function of x. So x gets a gradient of
// zeros, where it would otherwise get none.
inline constexpr Key kZeroSlope = "zero_slope";

// A string in Origin::notes, on the nodes that a Call became: the first output
// of the outermost one.
inline constexpr char kCallNote[] = "__call";

}  // namespace benday::op

#endif  // BENDAY_OPS_GRAPHCORE_VOCABULARY_H_
