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

  // Of the routines that can multiply by PanelsOf().
  virtual Factors factors() const { return Factors::kExact; }

  // The block as it lies, if that is in whole panels. They are k() terms deep.
  // Else null.
  virtual const float* PanelsOf(const MatrixBlock& /*block*/) const {
    return nullptr;
  }

  // Whether the terms of each column lie in one run. Else ReadColumn() is slow.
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

// What remains of a matrix from one of its terms and panels on.
class StoredPart final : public StoredMatrix {
 public:
  // `whole` must outlive it.
  StoredPart(const StoredMatrix& whole, int64_t term, int64_t column)
      : whole_(whole), term_(term), column_(column) {}

  int64_t k() const override { return whole_.k(); }
  Factors factors() const override { return whole_.factors(); }
  const float* PanelsOf(const MatrixBlock& block) const override {
    return whole_.PanelsOf(InWhole(block));
  }
  bool has_whole_columns() const override { return whole_.has_whole_columns(); }
  void ReadColumn(int64_t column, int64_t term, int64_t depth,
                  float* to) const override {
    whole_.ReadColumn(column_ + column, term_ + term, depth, to);
  }
  void Pack(const GemmRoutines& routines, const MatrixBlock& block,
            float* panels) const override {
    whole_.Pack(routines, InWhole(block), panels);
  }
  Area Shares(const MatrixBlock& block, int64_t begin, int64_t end,
              int64_t count) const override {
    return whole_.Shares(InWhole(block), begin, end, count);
  }

 private:
  MatrixBlock InWhole(const MatrixBlock& block) const {
    return {term_ + block.term, block.depth, column_ + block.column,
            block.columns};
  }

  const StoredMatrix& whole_;
  int64_t term_;
  int64_t column_;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_STORED_MATRIX_H_
