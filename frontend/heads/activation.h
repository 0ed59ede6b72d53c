// Finds out whether an output holds logits, or what a model has made of them.

#ifndef BENDAY_FRONTEND_HEADS_ACTIVATION_H_
#define BENDAY_FRONTEND_HEADS_ACTIVATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/model/model.h"

namespace benday {

struct Activation {
  // One of the four that ops/losses/vocabulary.h names, or empty for logits.
  std::string_view kind;

  // What it is applied to. Of several that are mixed, the first.
  std::string logits;

  // If the output is a mere rearrangement of the activation's result: that
  // result, of `scale` times the logits. Empty where probabilities have been
  // averaged, clipped, resized or the like.
  std::string activated;
  double scale = 1;

  // Of a softmax. One that flattens is over all axes from this one on.
  int64_t axis = -1;
  bool flattens = false;

  double highest = 1;  // More if the probabilities are scaled or added up.
};

// Sees through what follows the activation, and knows it when it is written
// out with Exp, Div and the like.
Activation FindActivation(const Model& model, const std::string& output);

// Where the layer before an output has put its channels.
struct Channels {
  // 1 after a convolution and -1 after a product with a matrix of weights,
  // unless a Transpose has moved it.
  int64_t axis;

  // If a Reshape may have broken that axis up: the shape of the weights, one of
  // whose sizes it then still has.
  Ints sizes;
};
std::optional<Channels> FindChannels(const ModelGraph& graph,
                                     std::string output);

}  // namespace benday

#endif  // BENDAY_FRONTEND_HEADS_ACTIVATION_H_
