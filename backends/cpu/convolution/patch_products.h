// Any convolution of images whose channels are last, or the gradient of its
// input, as a product of each group's filters with what the windows see.

#ifndef BENDAY_BACKENDS_CPU_CONVOLUTION_PATCH_PRODUCTS_H_
#define BENDAY_BACKENDS_CPU_CONVOLUTION_PATCH_PRODUCTS_H_

#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// Whether it is faster even than oneDNN's tuned code.
bool SuitsPatchProducts(const Node& node);

Kernel PreparePatchProducts(const Node& node, const KernelContext& context);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_CONVOLUTION_PATCH_PRODUCTS_H_
