// A frozen weight of floats or halves, perhaps in panels already.

#ifndef BENDAY_BACKENDS_CPU_GEMM_FLOAT_MATRIX_H_
#define BENDAY_BACKENDS_CPU_GEMM_FLOAT_MATRIX_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "backends/cpu/gemm/stored_matrix.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/lanewise.h"
#include "core/base/dtype.h"

namespace benday::cpu {

class FloatMatrix final : public StoredMatrix {
 public:
  // [k,n], after the transpose of a weight that has one of the forms of
  // forms.h.
  FloatMatrix(int64_t k, int64_t n, DType dtype, std::string_view form,
              bool transposed);

  FloatMatrix At(const void* data) const;

  int64_t k() const override { return k_; }
  const float* PanelsOf(const MatrixBlock& block) const override;
  bool has_whole_columns() const override { return by_columns_ && !in_panels_; }
  void ReadColumn(int64_t column, int64_t term, int64_t depth,
                  float* to) const override;
  void Pack(const GemmRoutines& routines, const MatrixBlock& block,
            float* panels) const override;
  Area Shares(const MatrixBlock& block, int64_t begin, int64_t end,
              int64_t count) const override;

 private:
  const void* Address(int64_t term, int64_t column) const;

  // The elements from one stored row to the next, around that place.
  int64_t Stride(int64_t term, int64_t column) const;

  // Of a block that has a single stride, if pack_b can read it as it lies.
  std::optional<Matrix> AsOperand(const MatrixBlock& block) const;

  // For such a block, or for part of one panel that has a single stride.
  void PackTile(const GemmRoutines& routines, const MatrixBlock& tile,
                float* to) const;

  int64_t panel_columns_ = GetGemmRoutines().panel_columns;
  decltype(LaneRoutines::widen) widen_ = GetLaneRoutines().widen;
  const void* data_ = nullptr;
  int64_t k_;
  int64_t n_;
  DType dtype_;
  int64_t width_;  // Of an element, in bytes.
  bool in_panels_;
  bool by_columns_;  // Whether the terms of a column are adjacent.
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_FLOAT_MATRIX_H_
