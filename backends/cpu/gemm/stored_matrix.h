// The right factor of a product as a frozen weight holds it: in floats or
// halves, and perhaps in panels already.

#ifndef BENDAY_BACKENDS_CPU_GEMM_STORED_MATRIX_H_
#define BENDAY_BACKENDS_CPU_GEMM_STORED_MATRIX_H_

#include <cstdint>
#include <string_view>

#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/lanewise.h"
#include "core/base/dtype.h"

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
  // [k,n], after the transpose of a weight that has one of the forms of
  // forms.h.
  StoredMatrix(int64_t k, int64_t n, DType dtype, std::string_view form,
               bool transposed);

  StoredMatrix At(const void* data) const;

  int64_t k() const { return k_; }

  // The block as it lies, if that is in whole panels of floats. They are k()
  // deep. Else null.
  const float* PanelsOf(const MatrixBlock& block) const;

  // As GemmRoutines::pack_b.
  void Pack(const MatrixBlock& block, float* panels) const;

  // Some of `count` equal shares of the block's memory, for prefetching.
  Area Shares(const MatrixBlock& block, int64_t begin, int64_t end,
              int64_t count) const;

 private:
  const void* Address(int64_t term, int64_t column) const;

  // The elements from one stored row to the next, around that place.
  int64_t Stride(int64_t term, int64_t column) const;

  // For part of one panel that has a single stride.
  void PackTile(const MatrixBlock& tile, float* to) const;

  GemmRoutines routines_ = GetGemmRoutines();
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

#endif  // BENDAY_BACKENDS_CPU_GEMM_STORED_MATRIX_H_
