// The forms in which models write a softmax, a sigmoid or their logarithms.

#ifndef BENDAY_FRONTEND_HEADS_WRITTEN_ACTIVATIONS_H_
#define BENDAY_FRONTEND_HEADS_WRITTEN_ACTIVATIONS_H_

#include <string>

#include "core/model/model.h"
#include "frontend/heads/activation.h"

namespace benday {

// Has no kind unless `tensor` is the very result of such a function.
Activation ActivationThatGives(const Model& model, const std::string& tensor);

// If `joined` is Concat(1 - p, p), the Sigmoid that gives p. Either may be
// null.
const ModelNode* SigmoidOfPair(const ModelGraph& graph,
                               const ModelNode* joined);

}  // namespace benday

#endif  // BENDAY_FRONTEND_HEADS_WRITTEN_ACTIVATIONS_H_
