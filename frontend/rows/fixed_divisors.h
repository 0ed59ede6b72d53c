// An exporter that fixes the batch size writes it as a plain number, so that a
// mean over the rows may look like a sum.

#ifndef BENDAY_FRONTEND_ROWS_FIXED_DIVISORS_H_
#define BENDAY_FRONTEND_ROWS_FIXED_DIVISORS_H_

#include <cstdint>

#include "core/base/status.h"
#include "core/model/model.h"

namespace benday {

// Whether the terms or the result of `sum` are divided by a number that holds
// the batch size. Each of its `rows` has that many `terms`. Fails for a number
// that may hold it just by chance.
absl::StatusOr<bool> IsDividedByBatchSize(const ModelGraph& graph,
                                          const ModelNode& sum, int64_t rows,
                                          int64_t terms);

}  // namespace benday

#endif  // BENDAY_FRONTEND_ROWS_FIXED_DIVISORS_H_
