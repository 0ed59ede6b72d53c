// The softmax of a block of attention's scores, and its gradient, on one
// thread.

#ifndef BENDAY_BACKENDS_CPU_SIMD_SCORES_H_
#define BENDAY_BACKENDS_CPU_SIMD_SCORES_H_

#include <cstdint>

namespace benday::cpu {

// Row i sees its first i + reach keys. What it holds for the others may be
// anything, and their results are zero unless the row's are NaN. Rows are read
// and written in whole vectors, so `stride` is a whole number of cache lines.
struct ScoreRows {
  int64_t rows;
  int64_t keys;
  int64_t stride;
  int64_t reach;  // At least 1.
};

struct ScoreRoutines {
  // `p` may be `scores`. With `zero_if_masked`, a row of -inf gives zeros
  // rather than NaN.
  void (*softmax)(const float* scores, float* p, ScoreRows block,
                  bool zero_if_masked);

  // Turns the gradient of `p` into that of the scores.
  void (*softmax_grad)(const float* p, float* gradient, ScoreRows block);
};

// For the best instruction set that this machine has.
ScoreRoutines GetScoreRoutines();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_SCORES_H_
