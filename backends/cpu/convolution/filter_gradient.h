// The gradient of a convolution's filters, as matrix products. oneDNN's own
// reaches little over half of the peak on AVX2 when the channels are last.

#ifndef BENDAY_BACKENDS_CPU_CONVOLUTION_FILTER_GRADIENT_H_
#define BENDAY_BACKENDS_CPU_CONVOLUTION_FILTER_GRADIENT_H_

#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// As measured, copying out their patches takes longer than the products.
bool HasNarrowGroups(const Node& node);

// Whether the next takes this node's operands as bf16 too.
bool SuitsPairedFilterGradient(const Node& node);

// For a conv_filter_grad with the channels last. It gives f32,
// and asks nothing of the node's outputs.
Kernel PrepareFilterGradient(const Node& node, const KernelContext& context);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_CONVOLUTION_FILTER_GRADIENT_H_
