// Products with a transposed a and very few rows or columns of results.

#ifndef BENDAY_BACKENDS_CPU_GEMM_THIN_H_
#define BENDAY_BACKENDS_CPU_GEMM_THIN_H_

#include <cstdint>

#include "backends/cpu/simd/gemm.h"

namespace benday::cpu {

// Long rows stream best from memory. So threads divide the terms before they
// divide the columns, and each run of terms has sums of its own.
class ThinProduct {
 public:
  static bool Suits(const Product& product);

  ThinProduct(int64_t m, int64_t k, int64_t n, int threads);

  // In floats.
  int64_t scratch_size() const { return OffsetOf(runs_, 0); }

  void Run(const GemmRoutines& routines, const Product& product,
           float* scratch) const;

 private:
  // Where the sums of a run have that column, which starts a block.
  int64_t OffsetOf(int64_t run, int64_t column) const;
  void Finish(const GemmRoutines& routines, const Product& product,
              float* sums) const;

  int threads_;
  bool transposed_;  // Whether c is the transpose of the sums.
  int64_t rows_;     // Of the sums.
  int64_t columns_;
  int64_t runs_;
  int64_t depth_;  // Of a run.
  int64_t width_;  // Of what a thread takes at once.
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_THIN_H_
