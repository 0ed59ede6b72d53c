// The inner loops that widen quantised weights.

#ifndef BENDAY_BACKENDS_CPU_SIMD_CODES_H_
#define BENDAY_BACKENDS_CPU_SIMD_CODES_H_

#include <cstdint>

namespace benday::cpu {

// Adjacent codes, as op::kDequantize has them.
struct CodeRun {
  const uint8_t* bytes;
  int64_t first;  // Counted in codes.
  int64_t count;
  int bits;
  bool is_signed;
  bool high_first;
  const float* table;  // Or null.
};

struct CodeRoutines {
  void (*decode)(const CodeRun& run, float* values);

  // x = (x - zero) * scale, with the next of each after every `block` elements.
  // The first block has `skipped` fewer.
  void (*rescale)(float* x, int64_t count, const float* zeros,
                  const float* scales, int64_t block, int64_t skipped);
};

// For the best instruction set that this machine has.
CodeRoutines GetCodeRoutines();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_CODES_H_
