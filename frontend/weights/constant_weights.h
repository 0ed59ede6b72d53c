// Some exporters, such as Paddle's, keep weights in Constant nodes.

#ifndef BENDAY_FRONTEND_WEIGHTS_CONSTANT_WEIGHTS_H_
#define BENDAY_FRONTEND_WEIGHTS_CONSTANT_WEIGHTS_H_

#include <string>
#include <vector>

#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

// Turns the Constant nodes that hold weights or running statistics into
// initializers of the main graph, also from within subgraphs. So it does with
// those that `named` has the names of. `roots` are what is differentiated.
void StoreConstantWeights(const Registry& registry, ModelGraph& graph,
                          const std::vector<std::string>& roots,
                          const std::vector<std::string>& named);

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_CONSTANT_WEIGHTS_H_
