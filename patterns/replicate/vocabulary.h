// The ops of a program whose replicas are processes.

#ifndef BENDAY_PATTERNS_REPLICATE_VOCABULARY_H_
#define BENDAY_PATTERNS_REPLICATE_VOCABULARY_H_

#include "ops/vocabulary.h"

namespace benday::op {

// term(x, replica: i64[]) of="name": a view of x, as this replica's term in the
// sum of that name. It keeps sums apart whose terms are equal on one rank only.
inline constexpr Key kTerm = "term";

// start_exchange(x...) kind="all_reduce" combine="add" -> y..., ticket: i64[]
// finish_exchange(y..., ticket) -> z...
// The collective `kind` on each x, which goes on between the two nodes. Nothing
// else may read a y. After "reduce_scatter", only the replica's own piece of z
// holds the sum. For "all_gather", each x is a piece, and ranks=[..] dims=[..]
// list the shapes of the wholes. Each output may overwrite its own input.
inline constexpr Key kStartExchange = "start_exchange";
inline constexpr Key kFinishExchange = "finish_exchange";

// agree() -> bool[]: fails on every replica if an earlier node failed on any.
// Until then, a replica carries on, so that no exchange waits for it in vain.
inline constexpr Key kAgree = "agree";

}  // namespace benday::op

#endif  // BENDAY_PATTERNS_REPLICATE_VOCABULARY_H_
