// The key and meaning of the product that is computed in slices.

#ifndef BENDAY_PATTERNS_SERIALIZE_MATMUL_VOCABULARY_H_
#define BENDAY_PATTERNS_SERIALIZE_MATMUL_VOCABULARY_H_

#include "ops/vocabulary.h"  // IWYU pragma: export

namespace benday::op {

// sliced_matmul(a: [..,M,K], b: [..,K,N]) cut="m" slices=F transpose_a=0
//     transpose_b=0 wide=0 right_gradient=0
// A composite: matmul, as F products on equal slices of "m", "k" or "n". Those
// along "k" are added, in at least f32 with `wide`; the others are joined. The
// last flag marks the gradient of another product's right operand.
inline constexpr Key kSlicedMatMul = "sliced_matmul";

}  // namespace benday::op

#endif  // BENDAY_PATTERNS_SERIALIZE_MATMUL_VOCABULARY_H_
