// Undoes what exporters do to the sharing of weights. They store equal
// parameters once, and they store a tied matrix a second time, transposed.

#ifndef BENDAY_FRONTEND_SHARED_WEIGHTS_H_
#define BENDAY_FRONTEND_SHARED_WEIGHTS_H_

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "frontend/trainable.h"

namespace benday {

// Gives each module its own copy of a uniform initializer, where the file shows
// that they had one each. That is how the norms of a new model start.
void SeparateMergedWeights(ModelGraph& graph,
                           const std::vector<std::string>& roots);

struct Tie {
  std::string copy;  // Holds the transpose of `source`, under a made-up name.
  std::string source;
};

// Among the `choices` that train, unless one of the user's `patterns` singles
// the copy out. Records in `choices` that the copy is no weight of its own.
std::vector<Tie> FindTies(const ModelGraph& graph,
                          const std::vector<std::string>& patterns,
                          std::vector<WeightChoice>& choices);

// Computes each copy from its source.
void JoinTies(ModelGraph& graph, const std::vector<Tie>& ties);

absl::StatusOr<Tensor> Transposed(const Tensor& matrix);

}  // namespace benday

#endif  // BENDAY_FRONTEND_SHARED_WEIGHTS_H_
