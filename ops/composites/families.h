// The families of ops in this plugin. The vocabularies say what each op means.

#ifndef BENDAY_OPS_COMPOSITES_FAMILIES_H_
#define BENDAY_OPS_COMPOSITES_FAMILIES_H_

#include "core/plugin/registry.h"

namespace benday {

void AddActivationOps(Registry& registry);
void AddRowOps(Registry& registry);
void AddAttentionOps(Registry& registry);
void AddDecoderOps(Registry& registry);
void AddSamplingOps(Registry& registry);

}  // namespace benday

#endif  // BENDAY_OPS_COMPOSITES_FAMILIES_H_
