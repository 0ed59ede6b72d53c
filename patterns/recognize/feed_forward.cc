// The gate of an MLP, and the scale of a low-rank branch.

#include <cstdint>
#include <optional>

#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {

Value Gate(OpBuilder b, const Node& mul) {
  for (const int side : {0, 1}) {
    const Node* silu = SoleProducer(mul, side, op::kMul);
    const Value z = mul.input(1 - side);
    for (int i = 0; silu != nullptr && i < 2; ++i) {
      const Node* sigmoid = SoleProducer(*silu, i, op::kSigmoid);
      const Value x = silu->input(1 - i);
      if (sigmoid != nullptr && sigmoid->input() == x && z.type() == x.type()) {
        return b.Emit(op::kGate, {x, z});
      }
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
