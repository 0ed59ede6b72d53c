// The ops of optimizers/vocabulary.h on runs of f32.

#ifndef BENDAY_BACKENDS_CPU_SIMD_UPDATES_H_
#define BENDAY_BACKENDS_CPU_SIMD_UPDATES_H_

#include <array>
#include <cstdint>

namespace benday::cpu {

struct UpdateRun {
  // The weight and then its state. Any may be written over any input.
  std::array<const float*, 3> old_values;
  std::array<float*, 3> new_values;

  const float* gradient;
  bool gradient_is_scalar;
  std::array<float, 9> scalars;  // The scale, and then the coefficients.
  int64_t count;

  // Further runs of that count follow at these distances.
  int64_t rows = 1;
  int64_t stride = 0;
  int64_t gradient_stride = 0;
};

struct UpdateRoutines {
  void (*sgd)(const UpdateRun& run);
  void (*momentum)(const UpdateRun& run);
  void (*momentum_ahead)(const UpdateRun& run);
  void (*adam)(const UpdateRun& run);
  void (*lamb_direction)(const UpdateRun& run);
};

// For the best instruction set that this machine has.
UpdateRoutines GetUpdateRoutines();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_UPDATES_H_
