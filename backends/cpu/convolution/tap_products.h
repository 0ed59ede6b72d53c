// A convolution, or the gradient of its input, as one product for each tap,
// over just the pixels for which that tap is not padding. On small images that
// saves up to a fifth of what oneDNN computes.

#ifndef BENDAY_BACKENDS_CPU_CONVOLUTION_TAP_PRODUCTS_H_
#define BENDAY_BACKENDS_CPU_CONVOLUTION_TAP_PRODUCTS_H_

#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// For an f32 conv, packed_conv or conv_input_grad with the channels last.
bool SuitsTapProducts(const Node& node);

Kernel PrepareTapProducts(const Node& node, const KernelContext& context);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_CONVOLUTION_TAP_PRODUCTS_H_
