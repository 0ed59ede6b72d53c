// Keeps quantised models from training on parts of their gradients.

#ifndef BENDAY_FRONTEND_WEIGHTS_QUANTIZATION_H_
#define BENDAY_FRONTEND_WEIGHTS_QUANTIZATION_H_

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/model/model.h"

namespace benday {

// Refuses a `loss` that depends on quantised values, unless the user has
// `listed` the weights to train and no rounding lies between them and the loss.
absl::Status CheckNotQuantized(const ModelGraph& graph, const std::string& loss,
                               const std::vector<std::string>& trained,
                               bool listed);

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_QUANTIZATION_H_
