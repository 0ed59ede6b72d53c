// The composites that decoders are made of.

#include <algorithm>
#include <cstdint>
#include <string>

#include "ops/composites/families.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

absl::StatusOr<Types> InferRmsNorm(const Node& node) {
  const Value x = node.input();
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  ABSL_RETURN_IF_ERROR(ExpectAxis(x, 0));
  const TensorType type = {x.dtype(), x.shape()};
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(1), {x.dtype(), {x.dim(-1)}}, "the scale"));
  if (node.is(op::kRmsNormGrad)) {
    ABSL_RETURN_IF_ERROR(ExpectType(node.input(2), type, "the gradient"));
  }
  return Types{type};
}

Value RowMeans(OpBuilder b, Value x) { return b.ReduceMean(x, {x.rank() - 1}); }

Value InverseRms(OpBuilder b, const Node& node, Value x) {
  return b.Div(1, b.Sqrt(b.Add(RowMeans(b, b.Square(x)),
                               node.attrs().GetFloat("epsilon"))));
}

Value RmsNorm(OpBuilder b, const Node& node) {
  const Value x = b.Widen(node.input());
  return b.Cast(b.Mul(b.Mul(x, InverseRms(b, node, x)), b.Widen(node.input(1))),
                node.output().dtype());
}

Values RmsNormGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const Value x = node.input(0);
  const Value scale = node.input(1);
  Values gradients =
      b.Emit(op::kRmsNormGrad, {x, scale, c.dy[0]}, node.attrs());
  if (c.wanted[1]) {
    const Value ones = b.Full({scale.dtype(), scale.shape()}, 1);
    gradients.push_back(
        b.Mul(c.dy[0], b.Emit(op::kRmsNorm, {x, ones}, node.attrs())));
  }
  return gradients;
}

Value RmsNormGrad(OpBuilder b, const Node& node) {
  const Value x = b.Widen(node.input());
  const Value inverse = InverseRms(b, node, x);
  const Value unit = b.Mul(x, inverse);
  const Value d_unit = b.Mul(b.Widen(node.input(2)), b.Widen(node.input(1)));
  const Value along = b.Mul(unit, RowMeans(b, b.Mul(d_unit, unit)));
  return b.Cast(b.Mul(b.Sub(d_unit, along), inverse), node.output().dtype());
}

absl::StatusOr<Types> InferRotary(const Node& node) {
  const Value x = node.input();
  const Value table = node.input(1);
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  ABSL_RETURN_IF_ERROR(ExpectAxis(x, 0));
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(2), {x.dtype(), table.shape()}, "the sines"));
  if (x.dim(-1) % 2 != 0 || table.dtype() != x.dtype() ||
      table.dim(-1) != x.dim(-1) ||
      BroadcastShapes(table.shape(), x.shape()) != x.shape()) {
    return Invalid("cannot rotate ", x.type().ToString(), " by ",
                   table.type().ToString());
  }
  return Types{{x.dtype(), x.shape()}};
}

// By a right angle. The transpose of that turns the other way.
Value Turned(OpBuilder b, Value x) {
  const int axis = x.rank() - 1;
  const int64_t half = x.dim(axis) / 2;
  return b.Concat(
      {b.Neg(b.SliceAxis(x, axis, half, half)), b.SliceAxis(x, axis, 0, half)},
      axis);
}

Value Rotary(OpBuilder b, const Node& node) {
  const Value x = b.Widen(node.input());
  const Value straight = b.Mul(x, b.Widen(node.input(1)));
  const Value sines = b.Widen(node.input(2));
  return b.Cast(node.attrs().GetBool("transposed")
                    ? b.Sub(straight, Turned(b, b.Mul(x, sines)))
                    : b.Add(straight, b.Mul(Turned(b, x), sines)),
                node.output().dtype());
}

Values RotaryGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const bool transposed = node.attrs().GetBool("transposed");
  const Value x = node.input();
  const Value dy = c.dy[0];
  const Value dx = b.Emit(op::kRotary, {dy, node.input(1), node.input(2)},
                          {{"transposed", int64_t{!transposed}}});
  if (!c.wanted[1] && !c.wanted[2]) return dx;
  return {dx, b.Mul(dy, x),
          transposed ? b.Mul(x, Turned(b, dy)) : b.Mul(dy, Turned(b, x))};
}

absl::StatusOr<Types> InferGate(const Node& node) {
  ABSL_RETURN_IF_ERROR(ExpectFloat(node.input()));
  ABSL_ASSIGN_OR_RETURN(const TensorType type, CommonType(node.inputs()));
  return Types(node.input_count() - 1, type);
}

Value Gate(OpBuilder b, const Node& node) {
  const Value x = b.Widen(node.input());
  return b.Cast(b.Mul(b.Mul(x, b.Sigmoid(x)), b.Widen(node.input(1))),
                node.output().dtype());
}

Values GateGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.EmitAll(op::kGateGrad, {node.input(0), node.input(1), c.dy[0]});
}

Values GateGrad(OpBuilder b, const Node& node) {
  const Value x = b.Widen(node.input());
  const Value open = b.Sigmoid(x);
  const Value passed = b.Mul(b.Widen(node.input(2)), open);
  const Value slope = b.Add(b.Mul(x, b.Sub(1, open)), 1);
  const Value y = node.output();
  return {
      b.Cast(b.Mul(b.Mul(passed, b.Widen(node.input(1))), slope), y.dtype()),
      b.Broadcast(b.Cast(b.Mul(passed, x), y.dtype()), y.shape())};
}

absl::StatusOr<Types> InferLinearCrossEntropy(const Node& node) {
  const Value x = node.input(0);
  const Value w = node.input(1);
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  if (x.rank() != 2 || x.size() == 0 || w.rank() != 2 ||
      w.dtype() != x.dtype() ||
      w.dim(node.attrs().GetBool("transpose_b") ? 1 : 0) != x.dim(1)) {
    return Invalid("cannot multiply ", x.type().ToString(), " by ",
                   w.type().ToString());
  }
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(2), {DType::kI64, {x.dim(0)}}, "the labels"));
  constexpr int64_t kMostSlices = 4096;
  if (const int64_t rows = node.attrs().GetInt("rows");
      rows < 1 || x.dim(0) / rows > kMostSlices) {
    return Invalid("cannot take ", x.dim(0), " rows ", rows, " at a time");
  }
  return Types{{x.dtype(), {x.dim(0)}}, {x.dtype(), x.shape()}};
}

Values LinearCrossEntropy(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const Value w = node.input(1);
  const bool transposed = node.attrs().GetBool("transpose_b");
  Values losses;
  Values slopes;
  for (int64_t first = 0, rows = 0; first < x.dim(0); first += rows) {
    rows = std::min(node.attrs().GetInt("rows"), x.dim(0) - first);
    const Value logits =
        b.MatMul(b.SliceAxis(x, 0, first, rows), w, false, transposed);
    const Value labels = b.SliceAxis(node.input(2), 0, first, rows);
    losses.push_back(b.Emit(op::kCrossEntropy, {logits, labels}));
    const Value errors =
        b.Emit(op::kCrossEntropyGrad,
               {logits, labels, b.Full({x.dtype(), {rows}}, 1)});
    slopes.push_back(b.MatMul(errors, w, false, !transposed));
  }
  return {b.Concat(losses, 0), b.Concat(slopes, 0)};
}

Value LinearCrossEntropyGradient(OpBuilder b, const Node& node,
                                 const Cotangents& c) {
  if (c.wanted[1] || c.dy[1]) {
    return b.Fail("it has a gradient only of the losses, and by x");
  }
  return b.Mul(node.output(1), b.Reshape(c.dy[0], {node.input().dim(0), 1}));
}

}  // namespace

void AddDecoderOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kRmsNorm),
                  .inputs = {2},
                  .attributes = "epsilon:float",
                  .infer = InferRmsNorm,
                  .decompose = RmsNorm,
                  .gradient = RmsNormGradient,
                  .may_overwrite = OverwritesFirstInput,
                  .rowwise = true,
                  .normalizes = true,
                  .effort = Effort::kFewPasses});
  registry.AddOp(
      {.key = std::string(op::kRmsNormGrad),
       .inputs = {3},
       .attributes = "epsilon:float",
       .infer = InferRmsNorm,
       .decompose = RmsNormGrad,
       .may_overwrite = [](const Node&, int, int input) { return input == 2; },
       .effort = Effort::kFewPasses});
  registry.AddOp({.key = std::string(op::kRotary),
                  .inputs = {3},
                  .attributes = "transposed:int?",
                  .infer = InferRotary,
                  .decompose = Rotary,
                  .gradient = RotaryGradient,
                  .may_overwrite = OverwritesFirstInput});
  registry.AddOp({.key = std::string(op::kGate),
                  .inputs = {2},
                  .infer = InferGate,
                  .decompose = Gate,
                  .gradient = GateGradient,
                  .elementwise = true});
  registry.AddOp({.key = std::string(op::kGateGrad),
                  .inputs = {3},
                  .infer = InferGate,
                  .decompose = GateGrad,
                  .elementwise = true});
  registry.AddOp({.key = std::string(op::kLinearCrossEntropy),
                  .inputs = {3},
                  .attributes = "transpose_b:int? rows:int",
                  .infer = InferLinearCrossEntropy,
                  .decompose = LinearCrossEntropy,
                  .gradient = LinearCrossEntropyGradient,
                  .effort = Effort::kProduct});
}

}  // namespace benday
