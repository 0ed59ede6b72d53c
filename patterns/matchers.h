// Questions that several patterns ask of a value.

#ifndef BENDAY_PATTERNS_MATCHERS_H_
#define BENDAY_PATTERNS_MATCHERS_H_

#include <optional>
#include <string_view>
#include <utility>

#include "core/ir/graph.h"
#include "ops/op_builder.h"

namespace benday {

// The number that every element is, if `value` is a constant with one element
// or a broadcast of such.
inline std::optional<double> SplatOf(Value value) {
  const Node* producer = value.producer();
  const bool spread = producer != nullptr && producer->is(op::kBroadcast);
  return (spread ? producer->input() : value).scalar();
}

// As Node::ProducerOf(), if nothing else reads that input.
inline const Node* SoleProducer(const Node& user, int input,
                                std::string_view op) {
  return user.input(input).has_one_use() ? user.ProducerOf(input, op) : nullptr;
}

// The producer of an input, through any reshapes, if it is an `op`. With
// `sole`, nothing else may read what lies between.
inline const Node* SourceOf(const Node& node, int input, std::string_view op,
                            bool sole) {
  for (const Node* user = &node; !sole || user->input(input).has_one_use();
       input = 0) {
    const Node* reshape = user->ProducerOf(input, op::kReshape);
    if (reshape == nullptr) return user->ProducerOf(input, op);
    user = reshape;
  }
  return nullptr;
}

inline Value WithoutBroadcast(Value value) {
  const Node* node = value.producer();
  return node != nullptr && node->is(op::kBroadcast) ? node->input() : value;
}

inline Value BeforeReshapes(Value value) {
  while (value.producer() != nullptr && value.producer()->is(op::kReshape)) {
    value = value.producer()->input();
  }
  return value;
}

// Whether it may stand between a product and the gradient that this is, but for
// its layout and its scale.
inline bool PassesOnAGradient(const Node& node) {
  return node.def().elementwise || node.def().rearranges || node.def().reduces;
}

// The permutation that transposes each matrix of a tensor.
inline Ints SwapLastTwo(int rank) {
  Ints perm = AllAxes(rank);
  if (rank >= 2) std::swap(perm[rank - 1], perm[rank - 2]);
  return perm;
}

// `value` with axes of size 1 in front, up to `rank`.
inline Value WithRank(OpBuilder b, Value value, int rank) {
  Shape shape = value.shape();
  shape.insert(shape.begin(), rank - value.rank(), 1);
  return b.Reshape(value, shape);
}

}  // namespace benday

#endif  // BENDAY_PATTERNS_MATCHERS_H_
