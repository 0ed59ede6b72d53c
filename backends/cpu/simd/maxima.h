// One window of a max pool whose channels are last, on one thread.

#ifndef BENDAY_BACKENDS_CPU_SIMD_MAXIMA_H_
#define BENDAY_BACKENDS_CPU_SIMD_MAXIMA_H_

#include <cstdint>

#include "absl/types/span.h"

namespace benday::cpu {

// Some channels of the window's pixels, of which it has at least one.
struct PoolWindow {
  const float* image;
  absl::Span<const int64_t> offsets;
  int64_t channels;
};

struct MaximumRoutines {
  void (*find)(const PoolWindow& window, float* maxima);

  // Adds each gradient to dx, which lies as the image does, at the first pixel
  // that has the maximum or a NaN.
  void (*route)(const PoolWindow& window, const float* gradients, float* dx);
};

// For the best instruction set that this machine has.
MaximumRoutines GetMaximumRoutines();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_MAXIMA_H_
