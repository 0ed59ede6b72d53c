// The ops of optimizers/vocabulary.h on runs of f32.

#ifndef BENDAY_BACKENDS_CPU_SIMD_UPDATES_H_
#define BENDAY_BACKENDS_CPU_SIMD_UPDATES_H_

#include <array>
#include <atomic>
#include <cstdint>

#include "backends/cpu/simd/gemm.h"

namespace benday::cpu {

struct UpdateRun {
  // The weight and then its state. Any may be written over any input or, by
  // run_on_product, over its own.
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

  // Set if the second moment, or else the weight, gets a value that is not
  // finite.
  std::atomic<bool>* unsound = nullptr;
};

struct UpdateRoutine {
  void (*run)(const UpdateRun& run);

  // Takes its gradient from a product as that is computed. The product has
  // whole strips and panels, packed factors, and at most an addend with the
  // run's stride. Null for Lamb, which needs the norm of the whole.
  void (*run_on_product)(const UpdateRun& run, const Product& product,
                         Spacing spacing, const Prefetches& prefetches);
};

struct UpdateRoutines {
  UpdateRoutine sgd;
  UpdateRoutine momentum;
  UpdateRoutine momentum_ahead;
  UpdateRoutine adam;
  UpdateRoutine lamb_direction;
};

// For the best instruction set that this machine has.
UpdateRoutines GetUpdateRoutines(Factors factors);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_UPDATES_H_
