// Convolutions and their gradients on oneDNN, for operands of f32 or bf16 and a
// result of f32. Each run first reorders the filters, since the layout that it
// wants depends on the shapes.

#ifndef BENDAY_BACKENDS_CPU_ONEDNN_CONVOLUTION_H_
#define BENDAY_BACKENDS_CPU_ONEDNN_CONVOLUTION_H_

#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// The nodes need no outputs. With `tuned`, oneDNN's plain loops do not count.
bool HasOneDnnConvolution(const Node& node);
absl::StatusOr<Kernel> PrepareOneDnnConvolution(const Node& node,
                                                const KernelContext& context);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_ONEDNN_CONVOLUTION_H_
