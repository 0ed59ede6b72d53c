// Gives a model a new set of classes.

#ifndef BENDAY_FRONTEND_CLASSIFIER_H_
#define BENDAY_FRONTEND_CLASSIFIER_H_

#include <cstdint>
#include <string>

#include "core/base/status.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

// If `output` comes from a linear layer, replaces that layer's weights with new
// ones for `classes`. Otherwise `output` is taken for features: they are
// averaged over the unmasked tokens or the pixels, and a linear layer makes
// `logits` of them, which becomes the first output. Returns the name of the
// scores. Only ONNX's own ops are added, in the forms of the model's opset.
absl::StatusOr<std::string> AddClassifier(const Registry& registry,
                                          Model& model,
                                          const std::string& output,
                                          int64_t classes, int64_t seed);

}  // namespace benday

#endif  // BENDAY_FRONTEND_CLASSIFIER_H_
