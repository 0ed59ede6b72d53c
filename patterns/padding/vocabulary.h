// The keys and meanings of the ops that pack the live ones of N rows into M.

#ifndef BENDAY_PATTERNS_PADDING_VOCABULARY_H_
#define BENDAY_PATTERNS_PADDING_VOCABULARY_H_

#include "ops/vocabulary.h"  // IWYU pragma: export

namespace benday::op {

// order_rows(live: bool[N]) slots=M
//     -> pack: i64[M], pack_back: i64[N], unpack: i64[N], unpack_back: i64[M]
// The operands of move_rows that put the live rows first, in their order, and
// those that return them. Spare slots and dead rows get copies of the first
// slot, since zeros could make a NaN where the model has none. It fails if more
// than M rows are live.
inline constexpr Key kOrderRows = "order_rows";

// move_rows(x, from: i64[R], back: i64[rows of x]): the composite gather(x,
// from), whose gradient is gather(dy, back). So a spare copy must have none.
inline constexpr Key kMoveRows = "move_rows";

// dropout_rows(x: [M,..], key, rows: i64[M]) of=N ratio=R stream=S offset=0: a
// composite, with the draws that dropout makes for those of N rows. May
// overwrite x.
inline constexpr Key kDropoutRows = "dropout_rows";

// A key whose mask is this far below that of another gets a probability of
// exactly zero, unless the scores themselves differ by as much. It is the mask
// of the first BERT; later models have the lowest float, or an infinity.
inline constexpr double kHidingGap = 10'000;

// A flag of attention and its gradient. It lets a kernel leave out such keys,
// and queries whose dy is zero, although a NaN of theirs would have spread.
inline constexpr char kTrims[] = "trims";

}  // namespace benday::op

#endif  // BENDAY_PATTERNS_PADDING_VOCABULARY_H_
