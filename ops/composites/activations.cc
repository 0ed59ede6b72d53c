// Composites that work on each element alone.

#include <numbers>
#include <string>

#include "ops/composites/families.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double kSqrtTwoOverPi = sqrt2 * inv_sqrtpi;
constexpr double kCubicTerm = 0.044715;

absl::StatusOr<Types> InferFloats(const Node& node) {
  ABSL_RETURN_IF_ERROR(ExpectFloat(node.input()));
  ABSL_ASSIGN_OR_RETURN(const TensorType type, CommonType(node.inputs()));
  return Types{type};
}

Value Relu(OpBuilder b, const Node& node) { return b.Max(node.input(), 0); }

Value ReluGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Emit(op::kReluGrad, {node.output(), c.dy[0]});
}

Value ReluGrad(OpBuilder b, const Node& node) {
  return b.Select(b.Greater(node.input(0), 0), node.input(1), 0);
}

// gelu(x) = x * (1 + Saturation(x)) / 2.
Value Saturation(OpBuilder b, Value x, bool by_tanh) {
  if (!by_tanh) return b.Erf(b.Mul(x, 1 / sqrt2));
  Value factor = b.Add(b.Mul(b.Square(x), kCubicTerm), 1);
  return b.Tanh(b.Mul(b.Mul(x, kSqrtTwoOverPi), factor));
}

Value Gelu(OpBuilder b, const Node& node) {
  Value x = b.Widen(node.input());
  Value s = Saturation(b, x, node.attrs().GetBool("tanh"));
  return b.Cast(b.Mul(b.Mul(x, 0.5), b.Add(s, 1)), node.output().dtype());
}

Value GeluGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Emit(op::kGeluGrad, {node.input(), c.dy[0]}, node.attrs());
}

Value GeluGrad(OpBuilder b, const Node& node) {
  const bool by_tanh = node.attrs().GetBool("tanh");
  Value x = b.Widen(node.input(0));
  Value s = Saturation(b, x, by_tanh);
  Value square = b.Square(x);
  Value slope = by_tanh ? b.Mul(b.Sub(1, b.Square(s)),
                                b.Add(b.Mul(square, 3 * kCubicTerm), 1))
                        : b.Exp(b.Mul(square, -0.5));
  Value twice = b.Add(b.Add(s, 1), b.Mul(b.Mul(x, kSqrtTwoOverPi), slope));
  return b.Cast(b.Mul(b.Widen(node.input(1)), b.Mul(twice, 0.5)),
                node.output().dtype());
}

Value Silu(OpBuilder b, const Node& node) {
  const Value x = b.Widen(node.input());
  return b.Cast(b.Mul(x, b.Sigmoid(x)), node.output().dtype());
}

Value SiluGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Emit(op::kSiluGrad, {node.input(), c.dy[0]});
}

Value SiluGrad(OpBuilder b, const Node& node) {
  const Value x = b.Widen(node.input(0));
  const Value open = b.Sigmoid(x);
  const Value slope = b.Mul(open, b.Add(b.Mul(x, b.Sub(1, open)), 1));
  return b.Cast(b.Mul(b.Widen(node.input(1)), slope), node.output().dtype());
}

absl::StatusOr<Types> InferDropout(const Node& node) {
  const Value x = node.input(0);
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(1), {DType::kI64, {}}, "the key"));
  const TensorType skipped = {.shape = {node.attrs().GetInt("offset")}};
  ABSL_RETURN_IF_ERROR(InContext("the offset", skipped.Validate()));
  if (const double ratio = node.attrs().GetFloat("ratio");
      !(ratio >= 0 && ratio < 1)) {
    return Invalid("the ratio must be in [0, 1), not ", ratio);
  }
  return Types{{x.dtype(), x.shape()}};
}

Value Dropout(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const double ratio = node.attrs().GetFloat("ratio");
  Value draws = b.Emit(op::kRandom, node.input(1),
                       {{"stream", node.attrs().GetInt("stream")},
                        {"offset", node.attrs().GetInt("offset")},
                        {"shape", x.shape()}});
  Value scaled = b.Cast(b.Mul(b.Widen(x), 1 / (1 - ratio)), x.dtype());
  return b.Select(b.GreaterEqual(draws, ratio), scaled, 0);
}

Value DropoutGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Emit(op::kDropout, {c.dy[0], node.input(1)}, node.attrs());
}

}  // namespace

void AddActivationOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kRelu),
                  .infer = InferFloats,
                  .decompose = Relu,
                  .gradient = ReluGradient,
                  .elementwise = true,
                  .exact = true});
  registry.AddOp({.key = std::string(op::kReluGrad),
                  .inputs = {2},
                  .infer = InferFloats,
                  .decompose = ReluGrad,
                  .elementwise = true});
  registry.AddOp({.key = std::string(op::kGelu),
                  .attributes = "tanh:int?",
                  .infer = InferFloats,
                  .decompose = Gelu,
                  .gradient = GeluGradient,
                  .elementwise = true});
  registry.AddOp({.key = std::string(op::kGeluGrad),
                  .inputs = {2},
                  .attributes = "tanh:int?",
                  .infer = InferFloats,
                  .decompose = GeluGrad,
                  .elementwise = true});
  registry.AddOp({.key = std::string(op::kSilu),
                  .infer = InferFloats,
                  .decompose = Silu,
                  .gradient = SiluGradient,
                  .elementwise = true});
  registry.AddOp({.key = std::string(op::kSiluGrad),
                  .inputs = {2},
                  .infer = InferFloats,
                  .decompose = SiluGrad,
                  .elementwise = true});
  registry.AddOp({.key = std::string(op::kDropout),
                  .inputs = {2},
                  .attributes = "ratio:float stream:int offset:int?",
                  .infer = InferDropout,
                  .decompose = Dropout,
                  .gradient = DropoutGradient,
                  .may_overwrite = OverwritesFirstInput});
}

}  // namespace benday
