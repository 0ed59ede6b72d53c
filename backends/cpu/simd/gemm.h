// The inner loops of matrix products, and transposes, on one thread.

#ifndef BENDAY_BACKENDS_CPU_SIMD_GEMM_H_
#define BENDAY_BACKENDS_CPU_SIMD_GEMM_H_

#include <array>
#include <cstdint>

#include "backends/cpu/simd/matrix.h"  // IWYU pragma: export

namespace benday::cpu {

// The rows of c that are computed together.
inline constexpr int64_t kStripRows = 6;

// The sums of a thin product have at most kThinRows rows, and room for whole
// tiles with any instruction set.
inline constexpr int64_t kThinRows = 32;
inline constexpr int kThinTileRows = 4;
inline constexpr int64_t kThinGrain = 48;  // Of the columns.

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

// What a product does to its factors as it packs them. Its sums are in f32.
enum class Factors : uint8_t {
  kExact,
  kRounded,  // To bfloat16.
};

struct GemmRoutines {
  // The depth in floats of so many packed terms.
  int64_t Steps(int64_t terms) const {
    return has_pairs ? (terms + 1) >> 1 : terms;
  }

  Factors factors;

  // Whether a packed float holds two rounded terms, which one instruction of
  // AVX-512 BF16 takes. Only then may a be paired.
  bool has_pairs;

  int64_t panel_columns;

  // Writes [steps, kStripRows] for each strip of a transposed a, and may spoil
  // the two floats that follow each. Another a is packed only to round it, and
  // keeps its rows.
  void (*pack_a)(const Matrix& a, int64_t rows, int64_t depth, float* strips,
                 int64_t strip_stride);

  // Writes panels of [steps, panel_columns], with zeros up to a whole vector.
  void (*pack_b)(const Matrix& b, int64_t depth, int64_t columns,
                 float* panels);

  // For a product of whole strips or of less than one, whose b is not
  // transposed and can be read in whole vectors. Its k counts steps.
  void (*multiply)(const Product& product, Spacing spacing,
                   const Prefetches& prefetches);

  void (*multiply_scattered)(const ScatteredStrip& strip,
                             const Prefetches& prefetches);

  // Adds scale * a b to c, for a few rows of a plain a and a transposed b.
  void (*add_dots)(const Product& product);

  // sums[i][j] = the sum over p of thin[p][i] * wide[p][j]. They lie
  // in blocks of kThinGrain columns, one after another.
  void (*multiply_thin)(const Area& thin, const Area& wide, float* sums);

  // to[j][i] = from[i][j], for any elements of four bytes.
  void (*transpose)(const float* from, int64_t from_stride, int64_t rows,
                    int64_t columns, float* to, int64_t to_stride);
};

// For the best instruction set that this machine has.
GemmRoutines GetGemmRoutines(Factors factors = Factors::kExact);

inline bool MultipliesPairs() {
  return GetGemmRoutines(Factors::kRounded).has_pairs;
}

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_GEMM_H_
