// Convolutions with a single channel and a single filter in each group, of
// images whose channels are last. Average pools are among them.

#ifndef BENDAY_BACKENDS_CPU_CONVOLUTION_DEPTHWISE_H_
#define BENDAY_BACKENDS_CPU_CONVOLUTION_DEPTHWISE_H_

#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// For a conv or a conv_input_grad.
Kernel PrepareDepthwise(const Node& node, const KernelContext& context);

// For a conv_filter_grad.
Kernel PrepareDepthwiseGradient(const Node& node, const KernelContext& context);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_CONVOLUTION_DEPTHWISE_H_
