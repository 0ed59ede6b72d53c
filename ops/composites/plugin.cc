#include "core/plugin/plugin.h"

#include "ops/composites/families.h"

BENDAY_PLUGIN(registry) {
  benday::AddActivationOps(registry);
  benday::AddRowOps(registry);
  benday::AddAttentionOps(registry);
  benday::AddDecoderOps(registry);
  benday::AddSamplingOps(registry);
}
