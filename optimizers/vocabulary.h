// The keys and meanings of the ops that the built-in optimizers emit, for the
// backends that have kernels for them. Each is an elementwise composite,
//
//   key(w, gradient, state..., scale, coefficients...) -> w, state...
//
// on floats of the weight's shape, though the gradient may be a scalar. Their
// types may differ. The other inputs are scalars, all f32 or all f64: the type
// in which it computes, rounding each result once. Below, g = scale * gradient.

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

// The same, with v stored as the next step needs it.
//   v += gain * g
//   w -= gradient_rate * (g + decay * w) + velocity_rate * v
//   v = momentum * v + gain * decay * w
inline constexpr Key kMomentumAheadUpdate = "momentum_ahead_update";

// State: m, v. Coefficients: decay, kept, beta1, gain1, beta2, gain2, rate,
// eps.
//   g += decay * w
//   m = beta1 * m + gain1 * g
//   v = beta2 * v + gain2 * g * g
//   w = kept * w - rate * m / (sqrt(v) + eps)
inline constexpr Key kAdamUpdate = "adam_update";

// As adam_update, but for
//   v = max(beta2 * v, gain2 * abs(g))
//   w = kept * w - rate * m / (v + eps)
inline constexpr Key kAdamaxUpdate = "adamax_update";

// As adam_update, but the first result is not rounded, and is the direction
//   kept * w + rate * m / (sqrt(v) + eps)
inline constexpr Key kLambDirection = "lamb_direction";

// State: s, and optionally v. Coefficients: decay, kept, alpha, gain,
// inner_eps, outer_eps, momentum, velocity_gain, rate.
//   g += decay * w
//   s = alpha * s + gain * g * g
//   u = g / (sqrt(s + inner_eps) + outer_eps)
//   u = v = momentum * v + velocity_gain * u, if there is a v
//   w = kept * w - rate * u
inline constexpr Key kRmsUpdate = "rms_update";

// As rms_update, with a further state c after s, and
//   c = alpha * c + gain * g
//   u = g / (sqrt(max(s - c * c, 0) + inner_eps) + outer_eps)
inline constexpr Key kCenteredRmsUpdate = "centered_rms_update";

// Likewise, but with
//   u = g * sqrt(c + inner_eps) / (sqrt(s + inner_eps) + outer_eps)
//   c = alpha * c + gain * u * u
inline constexpr Key kAdadeltaUpdate = "adadelta_update";

// No update, but what watches one. unsoundness(x) -> f32[]: 0, or NaN if the
// sum of the elements is not finite.
inline constexpr Key kUnsoundness = "unsoundness";

}  // namespace benday::op

#endif  // BENDAY_OPTIMIZERS_VOCABULARY_H_
