// Undoes what exporters do to the sharing of weights. They store equal
// parameters once, and they store a tied matrix a second time, transposed.

#ifndef BENDAY_FRONTEND_WEIGHTS_SHARED_WEIGHTS_H_
#define BENDAY_FRONTEND_WEIGHTS_SHARED_WEIGHTS_H_

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "frontend/trainable.h"

namespace benday {

// Gives each module its own copy of a uniform initializer, where the file shows
// that they had one each. That is how the norms of a new model start.
void SeparateMergedWeights(const Registry& registry, ModelGraph& graph,
                           const std::vector<std::string>& roots);

// Marks the `choices` that hold the transpose of a weight under a made-up name.
void FindTies(const ModelGraph& graph, std::vector<WeightChoice>& choices);

// Computes `copy` from the weight that it follows.
void JoinTie(ModelGraph& graph, const WeightChoice& copy);

absl::StatusOr<Tensor> Transposed(const Tensor& matrix);

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_SHARED_WEIGHTS_H_
