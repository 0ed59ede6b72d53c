#include "core/plugin/plugin.h"

#include "ops/losses/families.h"

BENDAY_PLUGIN(registry) {
  benday::loss_op::AddDecoderInputs(registry);
  benday::loss_op::AddStockLosses(registry);
  benday::loss_op::AddSums(registry);
}
