#include "core/plugin/plugin.h"

#include "ops/primitives/families.h"

BENDAY_PLUGIN(registry) {
  benday::AddElementwiseOps(registry);
  benday::AddMovementOps(registry);
  benday::AddIndexingOps(registry);
  benday::AddReductionOps(registry);
  benday::AddTransferOps(registry);
  benday::AddControlFlowOps(registry);
}
