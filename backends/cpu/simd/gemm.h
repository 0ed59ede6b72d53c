// The inner loops of matrix products, and transposes, on one thread.

#ifndef BENDAY_BACKENDS_CPU_SIMD_GEMM_H_
#define BENDAY_BACKENDS_CPU_SIMD_GEMM_H_

#include <array>
#include <cstdint>

#include "backends/cpu/simd/matrix.h"  // IWYU pragma: export

namespace benday::cpu {

// The rows of c that are computed together.
inline constexpr int64_t kStripRows = 6;

// How far apart the parts of a product's factors lie.
struct Spacing {
  int64_t strips;  // Of a.
  int64_t panels;  // Of b.
};

// c += a b, for rows of a and c that may lie anywhere, and whole panels of b.
struct ScatteredStrip {
  int64_t k;
  int64_t n;
  const float* panels;
  int64_t panel_step;
  std::array<const float*, kStripRows> a;
  std::array<float*, kStripRows> c;
};

struct GemmRoutines {
  int64_t panel_columns;

  // Writes [depth, kStripRows] for each strip of a transposed a, and may spoil
  // the two floats that follow each.
  void (*pack_a)(const Matrix& a, int64_t rows, int64_t depth, float* strips,
                 int64_t strip_stride);

  // Writes panels of [depth, panel_columns], with zeros up to a whole vector.
  void (*pack_b)(const Matrix& b, int64_t depth, int64_t columns,
                 float* panels);

  // For a product of whole strips or of less than one, whose b is not
  // transposed and can be read in whole vectors.
  void (*multiply)(const Product& product, Spacing spacing,
                   const Prefetches& prefetches);

  void (*multiply_scattered)(const ScatteredStrip& strip,
                             const Prefetches& prefetches);

  // to[j][i] = from[i][j], for any elements of four bytes.
  void (*transpose)(const float* from, int64_t from_stride, int64_t rows,
                    int64_t columns, float* to, int64_t to_stride);
};

// For the best instruction set that this machine has.
GemmRoutines GetGemmRoutines();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_GEMM_H_
