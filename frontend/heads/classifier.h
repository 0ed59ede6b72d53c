// Gives a model a new set of classes.

#ifndef BENDAY_FRONTEND_HEADS_CLASSIFIER_H_
#define BENDAY_FRONTEND_HEADS_CLASSIFIER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

// Metadata that names a model's classes, and so goes when they are replaced.
inline constexpr char kClassNamesKey[] = "benday.classes";

// What a new layer reads of an encoder's tokens.
enum class Pooling : uint8_t {
  kMean,  // Of those that are not masked.
  kFirst,
  kNone,  // Each gets scores of its own.
};

struct NewLayer {
  int64_t classes = 0;

  // Empty, or for each class the old one whose weights it starts from.
  std::vector<std::optional<int64_t>> kept;

  int64_t seed = 0;

  // The activation that the loss implies, or empty. It is for an output that
  // held probabilities, if the old one cannot serve the new classes.
  std::string_view activation;

  bool appends = false;  // Takes the output for features, whatever it is.

  std::optional<Pooling> pooling;  // By default the mean. Implies `appends`.
};

// If `output` comes from a linear layer, replaces that layer's weights with new
// ones for the classes. Otherwise `output` is taken for features: they are
// pooled over the tokens or averaged over the pixels, and a linear layer makes
// `logits` of them, which becomes the first output. Returns the name of the
// scores. Only ONNX's own ops are added, in the forms of the model's opset.
absl::StatusOr<std::string> AddClassifier(const Registry& registry,
                                          Model& model,
                                          const std::string& output,
                                          const NewLayer& wanted);

}  // namespace benday

#endif  // BENDAY_FRONTEND_HEADS_CLASSIFIER_H_
