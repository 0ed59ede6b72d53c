// The edits of PopART's GraphTransformer. None infers a type or a shape.

#ifndef BENDAY_FRONTEND_REWRITES_GRAPH_EDITS_H_
#define BENDAY_FRONTEND_REWRITES_GRAPH_EDITS_H_

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/model/model.h"

namespace benday {

// Retypes every tensor, declaration and cast of the type `from`, in subgraphs
// too. An integer that does not fit is an error, unless it `clips`.
absl::Status ConvertElements(ModelGraph& graph, DType from, DType to,
                             bool clips);

// Turns these initializers into Constant nodes, at the front.
void MakeConstants(ModelGraph& graph, const std::vector<std::string>& names);

// Drops the inputs and initializers that no node reads and no output is.
void RemoveUnusedInputs(ModelGraph& graph);

// Gives each BatchNormalization the outputs with which it uses the batch.
void CompleteBatchNorms(Model& model);

}  // namespace benday

#endif  // BENDAY_FRONTEND_REWRITES_GRAPH_EDITS_H_
