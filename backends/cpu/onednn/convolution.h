// Convolutions and their gradients on oneDNN, for operands of f32 or bf16 and a
// result of f32. Each run first reorders the filters, since the layout that it
// wants depends on the shapes.

#ifndef BENDAY_BACKENDS_CPU_ONEDNN_CONVOLUTION_H_
#define BENDAY_BACKENDS_CPU_ONEDNN_CONVOLUTION_H_

#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// oneDNN fills tables and writes code in proportion to the node's sizes, before
// anyone knows whether the plan fits the machine.
bool IsOutlandish(const Node& node);

// The nodes need no outputs.
bool HasOneDnnConvolution(const Node& node, bool tuned = false);
absl::StatusOr<Kernel> PrepareOneDnnConvolution(const Node& node,
                                                const KernelContext& context);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_ONEDNN_CONVOLUTION_H_
