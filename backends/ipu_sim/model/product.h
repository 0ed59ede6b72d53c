// Matrix products and convolutions of the IR, as the planner sees them.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_PRODUCT_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_PRODUCT_H_

#include "backends/ipu_sim/model/device.h"
#include "backends/ipu_sim/model/estimate.h"
#include "backends/ipu_sim/model/planner.h"
#include "core/base/status.h"
#include "core/ir/graph.h"

namespace benday::ipu_sim {

bool IsProduct(const Node& node);

// The node's first input is the left operand. Neither is taken to be in place.
absl::StatusOr<Product> ProductOf(const Node& node, const Device& device,
                                  const EstimateOptions& options);

// The share of a tile that its plan may use as scratch.
absl::StatusOr<double> MemoryProportionOf(const Node& node,
                                          const EstimateOptions& options);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_PRODUCT_H_
