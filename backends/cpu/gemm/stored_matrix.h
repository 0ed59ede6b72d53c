// The right factor of a product, as a frozen weight holds it.

#ifndef BENDAY_BACKENDS_CPU_GEMM_STORED_MATRIX_H_
#define BENDAY_BACKENDS_CPU_GEMM_STORED_MATRIX_H_

#include <cstdint>

#include "backends/cpu/simd/gemm.h"

namespace benday::cpu {

// Some terms of some columns, which start at a panel.
struct MatrixBlock {
  int64_t term;
  int64_t depth;
  int64_t column;
  int64_t columns;
};

class StoredMatrix {
 public:
  virtual ~StoredMatrix() = default;

  virtual int64_t k() const = 0;

  // The block as it lies, if that is in whole panels of floats. They are k()
  // deep. Else null.
  virtual const float* PanelsOf(const MatrixBlock& /*block*/) const {
    return nullptr;
  }

  // Whether the terms of each column lie in one run, and then some of those.
  virtual bool has_whole_columns() const = 0;
  virtual void ReadColumn(int64_t column, int64_t term, int64_t depth,
                          float* to) const = 0;

  // As their pack_b.
  virtual void Pack(const GemmRoutines& routines, const MatrixBlock& block,
                    float* panels) const = 0;

  // Some of `count` equal shares of the block's memory, for prefetching.
  virtual Area Shares(const MatrixBlock& block, int64_t begin, int64_t end,
                      int64_t count) const = 0;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_STORED_MATRIX_H_
