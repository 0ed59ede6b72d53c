// The one way in to matrix products, which picks the code and the threads.

#ifndef BENDAY_BACKENDS_CPU_GEMM_GEMM_H_
#define BENDAY_BACKENDS_CPU_GEMM_GEMM_H_

#include <cstdint>

#include "backends/cpu/gemm/blocks.h"  // IWYU pragma: export
#include "backends/cpu/simd/gemm.h"    // IWYU pragma: export

namespace benday::cpu {

// The rough cost of a product.
double GemmCycles(int64_t m, int64_t k, int64_t n);

// Whether a product of this size may be given an epilogue.
bool CanHaveEpilogue(int64_t m, int64_t k, int64_t n);

// A plan for products of at most [m,k] by [k,n]. With one thread, it may be run
// from within a Split. The bits of a result do not depend on which thread
// computes it.
class Gemm {
 public:
  Gemm(int64_t m, int64_t k, int64_t n, bool transposed_a, int threads,
       Factors factors = Factors::kExact, bool has_epilogue = false);

  // In floats.
  int64_t scratch_size() const { return part_scratch_size_ * threads_; }

  const GemmRoutines& routines() const { return routines_; }
  int64_t panel_columns() const { return routines_.panel_columns; }

  // A product with more terms takes several passes. It then needs a c for the
  // sums so far even if it has an epilogue, and may not have a factor.
  int64_t PassDepth(const Product& product) const;

  void Run(const Product& product, float* scratch,
           const ProductHooks& hooks = {}) const;

 private:
  void RunUnpacked(const Product& product, float* scratch) const;
  void AddStoredRows(const Product& product) const;
  void RunByColumns(const Product& product, const StoredMatrix& b) const;
  void RunPasses(const Product& product, float* scratch,
                 const ProductHooks& hooks) const;
  void RunPass(const Product& pass, float* scratch,
               const ProductHooks& hooks) const;

  GemmRoutines routines_;
  int threads_;
  int64_t part_scratch_size_;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_GEMM_GEMM_H_
