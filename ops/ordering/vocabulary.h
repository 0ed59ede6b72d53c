// The key and meaning of the primitive that sorts.

#ifndef BENDAY_OPS_ORDERING_VOCABULARY_H_
#define BENDAY_OPS_ORDERING_VOCABULARY_H_

#include "ops/vocabulary.h"  // IWYU pragma: export

namespace benday::op {

// top_indices(x: [..,N]) count=K smallest=0 -> i64[..,K]: the positions of the
// K largest elements of each row, largest first, or with the flag those of the
// smallest. NaN is larger than any number, and equal elements keep their order.
inline constexpr Key kTopIndices = "top_indices";

}  // namespace benday::op

#endif  // BENDAY_OPS_ORDERING_VOCABULARY_H_
