// Rules that put together the composites that exporters take apart. They expect
// simplified IR.

#ifndef BENDAY_PATTERNS_RECOGNIZE_RULES_H_
#define BENDAY_PATTERNS_RECOGNIZE_RULES_H_

#include <optional>

#include "core/ir/graph.h"
#include "ops/op_builder.h"

namespace benday::recognize {

// Each is the rule for the last op of its formula.
Value Gelu(OpBuilder b, const Node& mul);
Value LayerNorm(OpBuilder b, const Node& div_or_mul);
Value LayerNormScale(OpBuilder b, const Node& mul);
Value LayerNormBias(OpBuilder b, const Node& add);
Value RmsNorm(OpBuilder b, const Node& div_or_mul);
Value RmsNormScale(OpBuilder b, const Node& mul);
Value Rotary(OpBuilder b, const Node& add);
Value Silu(OpBuilder b, const Node& mul);
Value Gate(OpBuilder b, const Node& mul);
Value ScaleAtLowRank(OpBuilder b, const Node& mul);
Value Attention(OpBuilder b, const Node& matmul);
Value SharedHeads(OpBuilder b, const Node& attention);
Value Band(OpBuilder b, const Node& attention);
Value OutputLayer(OpBuilder b, const Node& loss);

// A mask as attention's three rows, and the diagonals of its band.
struct BandedMask {
  Value rows;
  Ints band;
};

// For the band on which `condition` has the value `within`, if it is one, and
// if `mask` changes with the query only at its edges.
std::optional<BandedMask> MaskForBand(OpBuilder b, Value mask, Value condition,
                                      bool within);

// A node's output as its input number `input` times a constant.
struct Scaling {
  int input;
  double factor;
};

// For a mul or a div by a constant that leaves the shape as it is.
inline std::optional<Scaling> AsScaling(const Node& node) {
  if (!node.is(op::kMul) && !node.is(op::kDiv)) return std::nullopt;
  for (int input = 0; input < (node.is(op::kMul) ? 2 : 1); ++input) {
    const std::optional<double> number = node.input(1 - input).scalar();
    if (number && IsFloat(node.output().dtype()) &&
        node.input(input).shape() == node.output().shape()) {
      return Scaling{input, node.is(op::kMul) ? *number : 1 / *number};
    }
  }
  return std::nullopt;
}

// The producer of an input, whatever its op, unless it is placed elsewhere.
inline const Node* LocalProducer(const Node& user, int input) {
  const Node* producer = user.input(input).producer();
  return producer != nullptr ? user.ProducerOf(input, producer->op()) : nullptr;
}

}  // namespace benday::recognize

#endif  // BENDAY_PATTERNS_RECOGNIZE_RULES_H_
