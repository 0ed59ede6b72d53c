// Finds the linear layer that a model's scores come from.

#ifndef BENDAY_FRONTEND_HEADS_LAST_LAYER_H_
#define BENDAY_FRONTEND_HEADS_LAST_LAYER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "core/base/tensor_type.h"
#include "core/model/model.h"

namespace benday {

// An input of a node that reads an initializer, perhaps transposed or cast.
struct Parameter {
  size_t node;
  size_t input;
  std::string initializer;
  TensorType type;  // As the node sees it.
  bool transposed = false;
};

struct ScoringLayer {
  int64_t classes() const { return weight.type.shape[class_axis]; }

  Parameter weight;
  std::optional<Parameter> bias;
  int class_axis;       // Of the weight.
  bool channels_first;  // Whether the classes are axis 1 of the output.
  std::string output;
};

// Looks behind `scores` through what rearranges, pools, resizes or scales them.
std::optional<ScoringLayer> FindLastLayer(const ModelGraph& graph,
                                          std::string scores);

}  // namespace benday

#endif  // BENDAY_FRONTEND_HEADS_LAST_LAYER_H_
