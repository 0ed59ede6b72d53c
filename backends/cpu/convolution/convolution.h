// What passes ask about the kernels of convolutions.

#ifndef BENDAY_BACKENDS_CPU_CONVOLUTION_CONVOLUTION_H_
#define BENDAY_BACKENDS_CPU_CONVOLUTION_CONVOLUTION_H_

#include "core/ir/graph.h"

namespace benday::cpu {

// oneDNN fills tables and writes code in proportion to the node's sizes, before
// anyone knows whether the plan fits the machine.
bool IsOutlandish(const Node& node);

// Whether a conv has a kernel that reads filters in the form kTapPanels.
bool TakesPackedFilters(const Node& node);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_CONVOLUTION_CONVOLUTION_H_
