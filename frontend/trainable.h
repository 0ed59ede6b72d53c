// Decides which initializers of a model train. ONNX files do not say.

#ifndef BENDAY_FRONTEND_TRAINABLE_H_
#define BENDAY_FRONTEND_TRAINABLE_H_

#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor_type.h"
#include "core/model/model.h"

namespace benday {

// The user's say. Each entry is the name of an initializer or a glob pattern,
// and must match something.
struct WeightSelection {
  // Only these train. A pattern picks those of its matches that would train by
  // default or, if none would, all that can; a name always picks its tensor.
  std::optional<std::vector<std::string>> train;
  std::vector<std::string> freeze;
};

struct WeightChoice {
  std::string name;
  TensorType type;
  bool trains = false;
  std::string reason;  // Such as "the filter of Conv 'stem'" or "a mask".
  std::string note;    // On a likely tie or merge; often empty.
};

// One choice for each initializer, in order, when `roots` are differentiated.
// The default comes from each one's uses, values and name.
absl::StatusOr<std::vector<WeightChoice>> ChooseWeights(
    const ModelGraph& graph, const std::vector<std::string>& roots,
    const WeightSelection& selection = {});

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINABLE_H_
