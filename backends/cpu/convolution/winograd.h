// A 3x3 convolution of stride 1, or either of its gradients, with 16 or
// 9 multiplications for each 36 of the direct sum.

#ifndef BENDAY_BACKENDS_CPU_CONVOLUTION_WINOGRAD_H_
#define BENDAY_BACKENDS_CPU_CONVOLUTION_WINOGRAD_H_

#include <cstdint>

#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// For an f32 conv, packed_conv or gradient with the channels last.
bool SuitsWinograd(const Node& node);

// Of the squares of results that suit such a node.
int64_t WinogradSide(const Node& node);

Kernel PrepareWinograd(const Node& node, const KernelContext& context);

// Whether a conv or conv_input_grad of f32 takes less time in this way than its
// direct sum does with AVX-512 BF16.
bool SuitsRoundedWinograd(const Node& node);

// For such a node, but it reads images of bf16, and rounds the filters.
Kernel PrepareRoundedWinograd(const Node& node, const KernelContext& context);

// For conv_filter_grad, also one that SuitsPairedFilterGradient().
Kernel PrepareWinogradGradient(const Node& node, const KernelContext& context);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_CONVOLUTION_WINOGRAD_H_
