// A right factor of which many products read parts, as the blocks of queries do
// of the keys. Each part is packed when it is first needed, and only once.

#ifndef BENDAY_BACKENDS_CPU_GEMM_REUSED_FACTOR_H_
#define BENDAY_BACKENDS_CPU_GEMM_REUSED_FACTOR_H_

#include <cstdint>

#include "backends/cpu/gemm/blocks.h"

namespace benday::cpu {

class ReusedFactor {
 public:
  // In floats, for `rows` stored rows of `width` elements.
  static int64_t ScratchSize(const GemmRoutines& routines, int64_t rows,
                             int64_t width);

  ReusedFactor(const GemmRoutines& routines, int64_t rows, int64_t width,
               float* scratch)
      : routines_(routines), rows_(rows), width_(width), panels_(scratch) {}

  // Of the stored rows of `b` from `begin`, a multiple of a panel's columns, to
  // `end`. They are columns if it is transposed, and else terms.
  Panels Rows(const Matrix& b, int64_t begin, int64_t end);

 private:
  const GemmRoutines& routines_;
  int64_t rows_;
  int64_t width_;
  float* panels_;
  const float* source_ = nullptr;
  int64_t packed_ = 0;  // Of its stored rows.
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_REUSED_FACTOR_H_
