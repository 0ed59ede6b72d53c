// Composites that work on each row, along the last axis.

#include <string>

#include "ops/composites/families.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

Ints LastAxis(Value x) { return {x.rank() - 1}; }

// The type of the first input, which must have rows of floats.
absl::StatusOr<TensorType> RowsType(const Node& node) {
  const Value x = node.input();
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  ABSL_RETURN_IF_ERROR(ExpectAxis(x, 0));
  return TensorType{x.dtype(), x.shape()};
}

absl::StatusOr<Types> InferSoftmax(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const TensorType type, RowsType(node));
  ABSL_RETURN_IF_ERROR(ExpectType(node.inputs().back(), type, "the gradient"));
  return Types{type};
}

// x less each row's largest, so that no exponential overflows.
Value Shifted(OpBuilder b, Value x) {
  x = b.Widen(x);
  return b.Sub(x, b.ReduceMax(x, LastAxis(x)));
}

Value Softmax(OpBuilder b, const Node& node) {
  Value powers = b.Exp(Shifted(b, node.input()));
  return b.Cast(b.Div(powers, b.ReduceSum(powers, LastAxis(powers))),
                node.output().dtype());
}

Value SoftmaxGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Emit(op::kSoftmaxGrad, {node.output(), c.dy[0]});
}

Value SoftmaxGrad(OpBuilder b, const Node& node) {
  Value y = b.Widen(node.input(0));
  Value dy = b.Widen(node.input(1));
  Value dx = b.Mul(y, b.Sub(dy, b.ReduceSum(b.Mul(y, dy), LastAxis(y))));
  return b.Cast(dx, node.output().dtype());
}

Value LogSoftmax(OpBuilder b, const Node& node) {
  Value x = Shifted(b, node.input());
  return b.Cast(b.Sub(x, b.Log(b.ReduceSum(b.Exp(x), LastAxis(x)))),
                node.output().dtype());
}

Value LogSoftmaxGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  Value dy = b.Widen(c.dy[0]);
  Value probabilities = b.Exp(b.Widen(node.output()));
  return b.Cast(b.Sub(dy, b.Mul(probabilities, b.ReduceSum(dy, LastAxis(dy)))),
                node.input().dtype());
}

TensorType StatisticsType(TensorType rows) {
  if (rows.dtype != DType::kF64) rows.dtype = DType::kF32;
  rows.shape.back() = 1;
  return rows;
}

absl::StatusOr<Types> InferLayerNorm(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const TensorType type, RowsType(node));
  const TensorType row = {type.dtype, {type.shape.back()}};
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(1), row, "the scale"));
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(2), row, "the bias"));
  return Types{type, StatisticsType(type), StatisticsType(type)};
}

Values LayerNorm(OpBuilder b, const Node& node) {
  Value x = b.Widen(node.input(0));
  Value mean = b.ReduceMean(x, LastAxis(x));
  Value centred = b.Sub(x, mean);
  Value variance = b.ReduceMean(b.Square(centred), LastAxis(x));
  Value inverse =
      b.Div(1, b.Sqrt(b.Add(variance, node.attrs().GetFloat("epsilon"))));
  Value y = b.Add(b.Mul(b.Mul(centred, inverse), b.Widen(node.input(1))),
                  b.Widen(node.input(2)));
  return {b.Cast(y, node.output().dtype()), mean, inverse};
}

Values LayerNormGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  if (!c.dy[0]) return {};
  return b.EmitAll(
      op::kLayerNormGrad,
      {node.input(0), node.input(1), node.output(1), node.output(2), c.dy[0]});
}

absl::StatusOr<Types> InferLayerNormGrad(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const TensorType type, RowsType(node));
  const TensorType row = {type.dtype, {type.shape.back()}};
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(1), row, "the scale"));
  for (Value statistic : {node.input(2), node.input(3)}) {
    ABSL_RETURN_IF_ERROR(
        ExpectType(statistic, StatisticsType(type), "a statistic"));
  }
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(4), type, "the gradient"));
  return Types{type, row, row};
}

Values LayerNormGrad(OpBuilder b, const Node& node) {
  const Value scale = node.input(1);
  const Value inverse = node.input(3);
  const Ints last = LastAxis(node.input(0));
  Value normal = b.Mul(b.Sub(b.Widen(node.input(0)), node.input(2)), inverse);
  Value dy = b.Widen(node.input(4));
  Value dnormal = b.Mul(dy, b.Widen(scale));
  Value along = b.Mul(normal, b.ReduceMean(b.Mul(dnormal, normal), last));
  Value dx =
      b.Mul(inverse, b.Sub(b.Sub(dnormal, b.ReduceMean(dnormal, last)), along));
  return {
      b.Cast(dx, scale.dtype()),
      b.Cast(b.Unbroadcast(b.Mul(dy, normal), scale.shape()), scale.dtype()),
      b.Cast(b.Unbroadcast(dy, scale.shape()), scale.dtype())};
}

absl::StatusOr<Types> InferCrossEntropy(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const TensorType type, RowsType(node));
  if (type.rank() != 2) return Invalid("the logits must be a matrix");
  const Shape rows = {type.shape[0]};
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(1), {DType::kI64, rows}, "the labels"));
  return Types{{type.dtype, rows}};
}

// Whether each logit is that of its row's label.
Value IsLabelled(OpBuilder b, Value logits, Value labels) {
  return b.Equal(b.Reshape(labels, {labels.size(), 1}), b.Iota(logits.dim(1)));
}

Value CrossEntropy(OpBuilder b, const Node& node) {
  const Value logits = node.input(0);
  Value surprises = b.Neg(b.Emit(op::kLogSoftmax, b.Widen(logits)));
  Value picked = b.Select(IsLabelled(b, logits, node.input(1)), surprises, 0);
  return b.Cast(b.Reshape(b.ReduceSum(picked, {1}), node.output().shape()),
                logits.dtype());
}

Value CrossEntropyGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Emit(op::kCrossEntropyGrad, {node.input(0), node.input(1), c.dy[0]});
}

absl::StatusOr<Types> InferCrossEntropyGrad(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const Types losses, InferCrossEntropy(node));
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(2), losses[0], "the gradient"));
  return Types{{node.input().dtype(), node.input().shape()}};
}

Value CrossEntropyGrad(OpBuilder b, const Node& node) {
  const Value logits = node.input(0);
  const Shape column = {logits.dim(0), 1};
  Value labels = b.Reshape(node.input(1), column);
  Value counted = b.And(b.GreaterEqual(labels, 0),
                        b.Less(labels, b.IntScalar(logits.dim(1))));
  Value p = b.Emit(op::kSoftmax, b.Widen(logits));
  Value error = b.Sub(p, b.Cast(IsLabelled(b, logits, labels), p.dtype()));
  Value dx = b.Mul(error, b.Reshape(b.Widen(node.input(2)), column));
  return b.Cast(b.Select(counted, dx, 0), logits.dtype());
}

bool OverwritesAnyInput(const Node& /*node*/, int /*output*/, int /*input*/) {
  return true;
}

}  // namespace

void AddRowOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kSoftmax),
                  .infer = InferSoftmax,
                  .decompose = Softmax,
                  .gradient = SoftmaxGradient,
                  .may_overwrite = OverwritesAnyInput,
                  .rowwise = true,
                  .effort = Effort::kFewPasses});
  registry.AddOp({.key = std::string(op::kSoftmaxGrad),
                  .inputs = {2},
                  .infer = InferSoftmax,
                  .decompose = SoftmaxGrad,
                  .may_overwrite = OverwritesAnyInput,
                  .effort = Effort::kFewPasses});
  registry.AddOp({.key = std::string(op::kLogSoftmax),
                  .infer = InferSoftmax,
                  .decompose = LogSoftmax,
                  .gradient = LogSoftmaxGradient,
                  .may_overwrite = OverwritesAnyInput,
                  .rowwise = true,
                  .effort = Effort::kFewPasses});
  registry.AddOp({.key = std::string(op::kLayerNorm),
                  .inputs = {3},
                  .attributes = "epsilon:float",
                  .infer = InferLayerNorm,
                  .decompose = LayerNorm,
                  .gradient = LayerNormGradient,
                  .may_overwrite = OverwritesFirstInput,
                  .rowwise = true,
                  .normalizes = true,
                  .effort = Effort::kFewPasses});
  registry.AddOp(
      {.key = std::string(op::kLayerNormGrad),
       .inputs = {5},
       .infer = InferLayerNormGrad,
       .decompose = LayerNormGrad,
       .may_overwrite = [](const Node&, int output,
                           int input) { return output == 0 && input == 4; },
       .effort = Effort::kFewPasses});
  registry.AddOp({.key = std::string(op::kCrossEntropy),
                  .inputs = {2},
                  .infer = InferCrossEntropy,
                  .decompose = CrossEntropy,
                  .gradient = CrossEntropyGradient,
                  .effort = Effort::kFewPasses});
  registry.AddOp({.key = std::string(op::kCrossEntropyGrad),
                  .inputs = {3},
                  .infer = InferCrossEntropyGrad,
                  .decompose = CrossEntropyGrad,
                  .may_overwrite = OverwritesFirstInput,
                  .effort = Effort::kFewPasses});
}

}  // namespace benday
