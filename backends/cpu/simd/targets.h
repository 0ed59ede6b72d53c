// Picks the instruction sets that the routines in this folder are compiled for.
// Include it before any of Highway's headers.

#ifndef BENDAY_BACKENDS_CPU_SIMD_TARGETS_H_
#define BENDAY_BACKENDS_CPU_SIMD_TARGETS_H_

// That leaves AVX-512, AVX2 and the baseline. The others add nothing for f32,
// and each would cost as much again to build.
#define HWY_DISABLED_TARGETS                                             \
  (HWY_AVX10_2 | HWY_AVX3_SPR | HWY_AVX3_ZEN4 | HWY_AVX3_DL | HWY_SSE4 | \
   HWY_SSSE3)

#endif  // BENDAY_BACKENDS_CPU_SIMD_TARGETS_H_
