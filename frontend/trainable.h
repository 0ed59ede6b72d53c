// Decides which initializers of a model train. ONNX files do not say.

#ifndef BENDAY_FRONTEND_TRAINABLE_H_
#define BENDAY_FRONTEND_TRAINABLE_H_

#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor_type.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

// The user's say. Each entry is a name or a glob pattern, and must match
// something.
struct WeightSelection {
  // Only these train. A pattern picks those of its matches that would train by
  // default or, if none would, all that can; a name always picks its tensor.
  std::optional<std::vector<std::string>> train;
  std::vector<std::string> freeze;
};

// The reason for a weight that would train, if `train` did not leave it out.
inline constexpr char kNotListed[] = "not in train";

struct WeightChoice {
  // By its name, or by any of its paths.
  bool Matches(const std::string& pattern) const;

  std::string name;
  TensorType type;
  bool trains = false;
  std::string reason;  // Such as "the filter of Conv 'stem'" or "a mask".
  std::string note;    // On a tie; often empty.

  // For a weight that is tied or was renamed, what its modules called it.
  std::vector<std::string> paths;

  // The weight that it is the exporter's transposed copy of, or empty. It then
  // follows that one, which has its paths, and is no weight itself.
  std::string copy_of;
};

// Makes an initializer of each weight that the exporter has put into a Constant
// node, or merged with an equal one. This comes before ChooseWeights().
void RecoverWeights(const Registry& registry, ModelGraph& graph,
                    const std::vector<std::string>& roots,
                    const WeightSelection& selection = {});

// One choice for each initializer, in order, when `roots` are differentiated.
// The default comes from each one's uses, values and name.
absl::StatusOr<std::vector<WeightChoice>> ChooseWeights(
    const Registry& registry, const ModelGraph& graph,
    const std::vector<std::string>& roots,
    const WeightSelection& selection = {});

std::vector<std::string> TrainedNames(const std::vector<WeightChoice>& choices);

}  // namespace benday

#endif  // BENDAY_FRONTEND_TRAINABLE_H_
