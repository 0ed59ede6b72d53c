// The one way in to matrix products, which picks the code and the threads.

#ifndef BENDAY_BACKENDS_CPU_GEMM_H_
#define BENDAY_BACKENDS_CPU_GEMM_H_

#include <cstdint>

#include "backends/cpu/simd/gemm.h"  // IWYU pragma: export
#include "backends/cpu/threads.h"

namespace benday::cpu {

// The rough cost of a product.
double GemmCycles(int64_t m, int64_t k, int64_t n);

// A plan for products of at most [m,k] by [k,n]. With one thread, it may be run
// from within a Split.
class Gemm {
 public:
  Gemm(int64_t m, int64_t k, int64_t n, int threads);

  // In floats.
  int64_t scratch_size() const { return part_scratch_size_ * split_.parts(); }

  void Run(const Product& product, float* scratch) const;

 private:
  GemmRoutines routines_;

  // Each thread computes one block of c, on its own.
  int64_t block_rows_;
  int64_t block_columns_;
  int64_t blocks_across_ = 1;
  Split split_;
  int64_t part_scratch_size_ = 0;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_H_
