// Registers the ops of the domain ai.graphcore, which PopART's models use.

#include "core/plugin/plugin.h"

#include "ops/graphcore/families.h"

BENDAY_PLUGIN(registry) {
  benday::graphcore::AddBeamSearch(registry);
  benday::graphcore::AddCollectives(registry);
  benday::graphcore::AddFormulas(registry);
  benday::graphcore::AddLayoutOps(registry);
  benday::graphcore::AddLosses(registry);
  benday::graphcore::AddSequenceOps(registry);
}
