// A quantised weight, which is widened a tile at a time.

#ifndef BENDAY_BACKENDS_CPU_GEMM_CODED_WEIGHT_H_
#define BENDAY_BACKENDS_CPU_GEMM_CODED_WEIGHT_H_

#include <cstdint>

#include "backends/cpu/gemm/stored_matrix.h"
#include "backends/cpu/simd/codes.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/lanewise.h"
#include "ops/quantized/vocabulary.h"

namespace benday::cpu {

class CodedWeight final : public StoredMatrix {
 public:
  static constexpr int64_t kLongestRun = 256;

  // The factor is `matrix` or its transpose. That must outlive this.
  CodedWeight(const CodedMatrix& matrix, bool transposed)
      : matrix_(&matrix), transposed_(transposed) {}

  // For the three inputs of op::kDequantize.
  CodedWeight At(const void* const* inputs) const;

  // Part of the matrix itself, of at most kLongestRun columns.
  void Widen(int64_t row, int64_t rows, int64_t column, int64_t columns,
             float* to, int64_t stride) const;

  int64_t k() const override {
    return transposed_ ? matrix_->columns : matrix_->rows;
  }
  bool has_whole_columns() const override { return transposed_; }
  void ReadColumn(int64_t column, int64_t term, int64_t depth,
                  float* to) const override;
  void Pack(const GemmRoutines& routines, const MatrixBlock& block,
            float* panels) const override;
  Area Shares(const MatrixBlock& block, int64_t begin, int64_t end,
              int64_t count) const override;

 private:
  void Decode(const void* bytes, int64_t first, int64_t count,
              float* values) const;

  // Of `count` blocks side by side.
  void ReadParameters(int64_t block_row, int64_t block, int64_t count,
                      float* zeros, float* scales) const;

  CodeRoutines routines_ = GetCodeRoutines();
  LaneRoutines lanes_ = GetLaneRoutines();
  const CodedMatrix* matrix_;
  bool transposed_;
  const void* codes_ = nullptr;
  const void* scales_ = nullptr;
  const void* zeros_ = nullptr;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_CODED_WEIGHT_H_
