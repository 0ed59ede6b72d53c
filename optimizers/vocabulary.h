// The keys and meanings of the ops that the built-in optimizers emit, for the
// backends that have kernels for them. Each is an elementwise composite,
//
//   key(w, gradient, state..., scale, coefficients...) -> w, state...
//
// on tensors of the weight's type, though the gradient may be a scalar. The
// other inputs are scalars of at least f32. Below, g = scale * gradient.

#ifndef BENDAY_OPTIMIZERS_VOCABULARY_H_
#define BENDAY_OPTIMIZERS_VOCABULARY_H_

#include "ops/vocabulary.h"  // IWYU pragma: export

namespace benday::op {

// Coefficients: decay, rate.
//   w -= rate * (g + decay * w)
inline constexpr Key kSgdUpdate = "sgd_update";

// State: v. Coefficients: decay, momentum, gain, gradient_rate, velocity_rate.
//   g += decay * w
//   v = momentum * v + gain * g
//   w -= gradient_rate * g + velocity_rate * v
inline constexpr Key kMomentumUpdate = "momentum_update";

// State: m, v. Coefficients: decay, kept, beta1, gain1, beta2, gain2, rate,
// eps.
//   g += decay * w
//   m = beta1 * m + gain1 * g
//   v = beta2 * v + gain2 * g * g
//   w = kept * w - rate * m / (sqrt(v) + eps)
inline constexpr Key kAdamUpdate = "adam_update";

}  // namespace benday::op

#endif  // BENDAY_OPTIMIZERS_VOCABULARY_H_
