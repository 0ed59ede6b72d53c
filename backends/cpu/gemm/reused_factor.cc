#include "backends/cpu/gemm/reused_factor.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/base/rounding.h"

namespace benday::cpu {

int64_t ReusedFactor::ScratchSize(const GemmRoutines& routines, int64_t rows,
                                  int64_t width) {
  const auto size = [&](int64_t terms, int64_t columns) {
    return routines.Steps(terms) * RoundUp(columns, routines.panel_columns);
  };
  return std::max(size(rows, width), size(width, rows));
}

Panels ReusedFactor::Rows(const Matrix& b, int64_t begin, int64_t end) {
  if (std::exchange(source_, b.data) != b.data) packed_ = 0;
  const int64_t columns = routines_.panel_columns;
  const int64_t first = packed_;
  packed_ = std::clamp(RoundUp(end, columns), first, rows_);
  const int64_t count = packed_ - first;
  if (b.transposed) {
    const int64_t steps = routines_.Steps(width_);
    if (count > 0) {
      routines_.pack_b(b.From(0, first), width_, count,
                       panels_ + first * steps);
    }
    return {panels_ + begin * steps, steps};
  }
  const int64_t steps = routines_.Steps(rows_);
  for (int64_t j = 0; count > 0 && j < width_; j += columns) {
    routines_.pack_b(b.From(first, j), count, std::min(columns, width_ - j),
                     panels_ + j * steps + routines_.Steps(first) * columns);
  }
  return {panels_ + routines_.Steps(begin) * columns, steps};
}

}  // namespace benday::cpu
