// Finds what each initializer of a model is used for.

#ifndef BENDAY_FRONTEND_WEIGHTS_INITIALIZER_USES_H_
#define BENDAY_FRONTEND_WEIGHTS_INITIALIZER_USES_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

// One node's use of an initializer, seen through the ops that only rearrange or
// convert it on the way.
struct InitializerUse {
  enum class Kind : uint8_t {
    kDeclared,       // An input that the op's definition says is learned.
    kLearned,        // An input without which the op would not be used.
    kWeight,         // An input that the op has for a learned tensor.
    kAffine,         // Scales or shifts what InstanceNormalization gives.
    kBias,           // Added to a product.
    kOperand,        // Any other input that has a gradient.
    kPreprocessing,  // Subtracted from or dividing an input of the model.
    kStatistic,      // A running mean or variance.
    kSetting,        // An input that has no gradient.
    kUnreached,      // No gradient flows back to the node.
  };

  Kind kind;
  std::string description;  // Such as "the filter of Conv 'stem'".

  const ModelNode* node = nullptr;  // Null for an output of the graph.
  size_t input = 0;
  InputRole role = InputRole::kData;  // In the node's context.
  bool of_softmax = false;  // Whether the node's first input comes from one.
};

using InitializerUses =
    std::map<std::string, std::vector<InitializerUse>, std::less<>>;

// For the float initializers of `graph`, when `roots` are differentiated. The
// result points into the graph.
InitializerUses FindInitializerUses(const Registry& registry,
                                    const ModelGraph& graph,
                                    const std::vector<std::string>& roots);

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_INITIALIZER_USES_H_
