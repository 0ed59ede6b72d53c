// The families of ops in this plugin. ops/vocabulary.h says what each op means.

#ifndef BENDAY_OPS_PRIMITIVES_FAMILIES_H_
#define BENDAY_OPS_PRIMITIVES_FAMILIES_H_

#include "core/plugin/registry.h"

namespace benday {

void AddElementwiseOps(Registry& registry);
void AddMovementOps(Registry& registry);
void AddIndexingOps(Registry& registry);
void AddReductionOps(Registry& registry);
void AddTransferOps(Registry& registry);
void AddControlFlowOps(Registry& registry);

}  // namespace benday

#endif  // BENDAY_OPS_PRIMITIVES_FAMILIES_H_
