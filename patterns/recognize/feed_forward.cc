// SiLU, the gate of an MLP, and the scale of a low-rank branch.

#include <cstdint>
#include <optional>

#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {

Value Silu(OpBuilder b, const Node& mul) {
  for (const int side : {0, 1}) {
    const Node* sigmoid = SoleProducer(mul, side, op::kSigmoid);
    if (sigmoid != nullptr && sigmoid->input() == mul.input(1 - side)) {
      return b.Emit(op::kSilu, sigmoid->input());
    }
  }
  return {};
}

Value Gate(OpBuilder b, const Node& mul) {
  for (const int side : {0, 1}) {
    const Node* silu = SoleProducer(mul, side, op::kSilu);
    const Value z = mul.input(1 - side);
    if (silu != nullptr && z.type() == silu->input().type()) {
      return b.Emit(op::kGate, {silu->input(), z});
    }
  }
  return {};
}

// On the narrow side it costs nothing, and the product can join the sum that
// follows. Halves might overflow there.
Value ScaleAtLowRank(OpBuilder b, const Node& mul) {
  constexpr int64_t kLeastWidening = 4;
  const std::optional<Scaling> scaling = AsScaling(mul);
  const Node* up =
      scaling ? SoleProducer(mul, scaling->input, op::kMatMul) : nullptr;
  if (up == nullptr || up->output().dtype() != DType::kF32 ||
      up->input(1).rank() != 2 || up->ProducerOf(0, op::kMatMul) == nullptr ||
      up->input().size() * kLeastWidening > up->output().size()) {
    return {};
  }
  const Value scaled = b.Mul(up->input(), scaling->factor);
  b.builder().set_origin(up->origin());
  return b.Emit(op::kMatMul, {scaled, up->input(1)}, up->attrs());
}

}  // namespace benday::recognize
