// Elementwise ops on runs of f32, in which a bool is 0 or 1.

#ifndef BENDAY_BACKENDS_CPU_SIMD_LANEWISE_H_
#define BENDAY_BACKENDS_CPU_SIMD_LANEWISE_H_

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/base/dtype.h"

namespace benday::cpu {

// Operands beyond the op's own are not read. `out` may be any of them.
using LaneFunction = void (*)(const float* x, const float* y, const float* z,
                              float* out, int64_t count);

struct LaneOp {
  std::string_view op;
  LaneFunction function;

  // Roughly, for deciding how much work is worth more threads.
  double cycles_per_element;

  // An attribute that must be set for this entry to apply, or empty.
  std::string_view flag;
};

struct LaneRoutines {
  // Of the entries for one op, those with a flag come first.
  std::span<const LaneOp> ops;

  LaneFunction copy;

  // x * y + z, with the bits that the two ops give one after the other.
  LaneFunction times_plus;

  // Give the nearest value of a narrower type.
  LaneFunction round_to_bool;
  LaneFunction round_to_f16;
  LaneFunction round_to_bf16;

  // Either result may be `x`.
  void (*gelu_and_derivative)(const float* x, bool by_tanh, float* y,
                              float* derivative, int64_t count);

  // x, z and dy give dx, dz and y. Each result may be any operand.
  void (*gate_and_grad)(std::array<const float*, 3> operands,
                        std::array<float*, 3> results, int64_t count);

  void (*fill)(float value, float* out, int64_t count);

  // As CastElements(), to and from f32.
  void (*widen)(DType dtype, const void* from, float* to, int64_t count);
  void (*narrow)(const float* from, DType dtype, void* to, int64_t count);
};

// For the best instruction set that this machine has.
LaneRoutines GetLaneRoutines();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_LANEWISE_H_
