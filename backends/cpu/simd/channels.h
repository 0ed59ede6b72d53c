// Sums of products in which each channel keeps to itself, on one thread.

#ifndef BENDAY_BACKENDS_CPU_SIMD_CHANNELS_H_
#define BENDAY_BACKENDS_CPU_SIMD_CHANNELS_H_

#include <array>
#include <cstdint>

namespace benday::cpu {

// sums[c] = the sum of a[i + c] * b[j + c], over the places i and j that three
// nested loops step to. The last loop is the innermost.
struct ChannelProducts {
  struct Loop {
    int64_t count = 1;
    int64_t a_step = 0;
    int64_t b_step = 0;
  };

  const float* a;
  const float* b;
  std::array<Loop, 3> loops;
  int64_t channels;
  float* sums;
  bool adds = false;  // To what `sums` holds.
};

using ChannelRoutine = void (*)(const ChannelProducts& products);

// For the best instruction set that this machine has.
ChannelRoutine GetChannelRoutine();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_CHANNELS_H_
