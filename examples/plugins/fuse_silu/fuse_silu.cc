// A fusion pattern: x * sigmoid(x), as exporters write SiLU, becomes one op.
// Its gradient reads only x, so training no longer keeps the sigmoid.

#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"
#include "ops/op_builder.h"

namespace example {
namespace {

using namespace benday;  // NOLINT(google-build-using-namespace)

constexpr char kSilu[] = "example.silu";
constexpr char kSiluGrad[] = "example.silu_grad";  // Of x and dy.

Values FuseSilu(OpBuilder b, const Node& mul) {
  for (const int side : {0, 1}) {
    const Node* sigmoid = mul.ProducerOf(side, op::kSigmoid);
    const Value x = mul.input(1 - side);
    if (sigmoid != nullptr && sigmoid->input() == x &&
        sigmoid->output().has_one_use()) {
      return b.Emit(kSilu, x);
    }
  }
  return {};
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph, {{op::kMul, FuseSilu}});
}

absl::StatusOr<Types> LikeInput(const Node& node) {
  return Types{node.input().type()};
}

Values Silu(OpBuilder b, const Node& node) {
  return b.Mul(node.input(), b.Sigmoid(node.input()));
}

Values Gradient(OpBuilder b, const Node& node, const Cotangents& cotangents) {
  return b.Emit(kSiluGrad, {node.input(), cotangents.dy[0]});
}

Values SiluGrad(OpBuilder b, const Node& node) {
  const Value x = node.input(0), s = b.Sigmoid(x);
  return b.Mul(node.input(1), b.Mul(s, b.Add(1, b.Mul(x, b.Sub(1, s)))));
}

}  // namespace

BENDAY_PLUGIN(registry) {
  registry.AddPass(
      {.name = "fuse_silu", .section = Section::kRecognize, .run = Run});
  // Being elementwise, each becomes one loop on cpu, and needs no kernel.
  registry.AddOp({.key = kSilu,
                  .infer = LikeInput,
                  .decompose = Silu,
                  .gradient = Gradient,
                  .elementwise = true});
  registry.AddOp({.key = kSiluGrad,
                  .inputs = {2},
                  .infer = LikeInput,
                  .decompose = SiluGrad,
                  .elementwise = true});
}

}  // namespace example
