// Brings the weights of branches and loop bodies to where they can be trained.

#ifndef BENDAY_CORE_MODEL_INTERNAL_HOIST_WEIGHTS_H_
#define BENDAY_CORE_MODEL_INTERNAL_HOIST_WEIGHTS_H_

#include "core/model/model.h"

namespace benday {

// Moves the float initializers of subgraphs, scalars apart, to `graph`. One
// whose name is also defined elsewhere gets the first free suffix "/1", "/2"
// and so on.
void HoistWeights(ModelGraph& graph);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_HOIST_WEIGHTS_H_
