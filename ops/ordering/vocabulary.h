// The keys and meanings of the primitives that sort, search and select.

#ifndef BENDAY_OPS_ORDERING_VOCABULARY_H_
#define BENDAY_OPS_ORDERING_VOCABULARY_H_

#include "ops/vocabulary.h"  // IWYU pragma: export

namespace benday::op {

// top_indices(x: [..,N]) count=K smallest=0 -> i64[..,K]: the positions of the
// K largest elements of each row, largest first, or with the flag those of the
// smallest. NaN is larger than any number, and equal elements keep their order.
inline constexpr Key kTopIndices = "top_indices";

// find(x) keys=TENSOR -> i64: where each element is among the keys, which have
// its type, or -1. Of equal keys the last counts, and NaN equals NaN.
inline constexpr Key kFind = "find";

// How many things these select depends on data. So their last output is that
// count, as i64[], and the lists before it are filled up with zeros.

// nonzero(x) -> offsets: i64[size of x], count: of the elements that are not 0.
inline constexpr Key kNonZero = "nonzero";

// unique(x: [N,W]) sorted=0 -> firsts: i64[N], inverse: i64[N], counts: i64[N],
// count: for each distinct row where it first is, for each row which of them it
// is, and how many there are of each. They ascend, or else come as they appear.
inline constexpr Key kUnique = "unique";

// suppress(boxes: f32[B,N,4], scores: f32[B,C,N], overlap: f32[], least: f32[])
//     most=M -> kept: i64[B * C * M, 3], count
// For each image and class, up to M <= N boxes that score over `least`, the
// best first, whose intersection over union with no better one that is kept
// exceeds `overlap`. A box is two opposite corners, and a row is image, class
// and box.
inline constexpr Key kSuppress = "suppress";

}  // namespace benday::op

#endif  // BENDAY_OPS_ORDERING_VOCABULARY_H_
