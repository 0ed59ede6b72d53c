// Knows by their values the matrices and filters that are designed, not
// learned. Each test stops at the first element that rules it out.

#ifndef BENDAY_FRONTEND_WEIGHTS_FIXED_FILTERS_H_
#define BENDAY_FRONTEND_WEIGHTS_FIXED_FILTERS_H_

#include "core/base/tensor.h"

namespace benday {

// Sines or cosines of rising frequency, by row or by column, under any window.
bool IsFourierBasis(const Tensor& tensor);

// Bumps that each start no earlier than the one before, as mel filters do.
bool IsFilterBank(const Tensor& tensor);

// Evenly spaced numbers: the positions of bins or pixels.
bool IsRamp(const Tensor& tensor);

// A vector or a filter that is its own mirror image, perhaps negated, as a
// window, a blur or an edge detector is.
bool IsSymmetricFilter(const Tensor& tensor);

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_FIXED_FILTERS_H_
