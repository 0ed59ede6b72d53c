// A weight of bfloat16 in the panels that AVX-512 BF16 multiplies, so that the
// turns of a loop need not pair its terms again.

#ifndef BENDAY_BACKENDS_CPU_GEMM_PAIRED_MATRIX_H_
#define BENDAY_BACKENDS_CPU_GEMM_PAIRED_MATRIX_H_

#include <cstdint>

#include "backends/cpu/gemm/float_matrix.h"
#include "backends/cpu/gemm/stored_matrix.h"
#include "backends/cpu/simd/gemm.h"

namespace benday::cpu {

// Only for products that round, and only if MultipliesPairs().
class PairedMatrix final : public StoredMatrix {
 public:
  // [k,n], in one of the paired forms of forms.h.
  PairedMatrix(int64_t k, int64_t n);

  PairedMatrix At(const void* data) const;

  int64_t k() const override { return 2 * steps_.k(); }
  Factors factors() const override { return Factors::kRounded; }
  const float* PanelsOf(const MatrixBlock& block) const override;
  bool has_whole_columns() const override { return false; }
  void ReadColumn(int64_t column, int64_t term, int64_t depth,
                  float* to) const override;
  void Pack(const GemmRoutines& routines, const MatrixBlock& block,
            float* panels) const override;
  Area Shares(const MatrixBlock& block, int64_t begin, int64_t end,
              int64_t count) const override;

 private:
  GemmRoutines copying_ = GetGemmRoutines();
  FloatMatrix steps_;  // Each float is two terms.
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_PAIRED_MATRIX_H_
