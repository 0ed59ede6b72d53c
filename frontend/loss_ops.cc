#include "frontend/loss_ops.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"

namespace benday {
namespace {

constexpr int64_t kIgnoredLabel = -100;

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Labels never broadcast: [N] against [N,1] would compare every pair of rows.
Value LabelsInShape(OpBuilder b, const Node& node, const Shape& shape) {
  Value labels = node.input(1);
  if (WithoutOnes(labels.shape()) != WithoutOnes(shape)) {
    return b.Fail("the labels have shape ", ShapeToString(labels.shape()),
                  ", but an output of shape ",
                  ShapeToString(node.input(0).shape()), " needs ",
                  ShapeToString(shape));
  }
  return b.Reshape(labels, shape);
}

Value FloatOutput(OpBuilder b, const Node& node) {
  Value output = node.input(0);
  if (!IsFloat(output.dtype())) {
    return b.Fail("the output holds ", LongDTypeName(output.dtype()),
                  ", and a loss needs floats; choose another output");
  }
  if (output.size() == 0) return b.Fail("the batch is empty");
  return b.Widen(output);
}

// For each label of this shape, whether it belongs to a row that is no padding.
Value IsReal(OpBuilder b, const Node& node, const Shape& shape) {
  Value rows = node.input(2) ? node.input(2) : b.Scalar(DType::kBool, 1);
  if (rows.rank() > 0) {
    if (shape.empty() || shape[0] != rows.size()) {
      return b.Fail("a short batch needs padding, which the loss can ignore ",
                    "only if the batch is the first axis of the output");
    }
    Shape column(shape.size(), 1);
    column[0] = rows.size();
    rows = b.Reshape(rows, column);
  }
  return b.Broadcast(rows, shape);
}

Value CheckedLabels(OpBuilder b, Value labels, int64_t classes) {
  return b.Emit(op::kCheckRange, {b.Cast(labels, DType::kI64)},
                {{"low", 0},
                 {"high", classes},
                 {"what", "label"},
                 {"ignore", kIgnoredLabel}});
}

Value IsCounted(OpBuilder b, Value labels) {
  return b.Not(b.Equal(labels, b.IntScalar(kIgnoredLabel)));
}

Value CountTrue(OpBuilder b, Value flags) {
  return b.Total(b.Cast(flags, DType::kI64));
}

// Zero, not NaN, if every label is ignored: such a batch should not end a run.
Value Mean(OpBuilder b, Value losses, Value count) {
  return b.Div(b.Total(losses), b.Cast(b.Max(count, 1), losses.dtype()));
}

// The position of the first maximum in each row of a matrix. Counting in the
// type of the scores keeps the intermediate no larger than they are.
Value BestClass(OpBuilder b, Value scores) {
  Value is_best = b.Equal(scores, b.ReduceMax(scores, {1}));
  Value positions =
      b.Select(is_best, b.Cast(b.Iota(scores.dim(1)), scores.dtype()),
               static_cast<double>(scores.dim(1)));
  return b.Reshape(
      b.Cast(b.Reduce(op::kReduceMin, positions, {1}), DType::kI64),
      {scores.dim(0)});
}

// As a matrix with one row for each label.
Value ClassesLast(OpBuilder b, Value x, int64_t axis) {
  const int64_t classes = x.dim(axis);
  return b.Reshape(b.MoveAxis(x, axis, x.rank() - 1),
                   {x.size() / classes, classes});
}

Values CrossEntropyOfIndices(OpBuilder b, Value logits, Value indices,
                             Value real) {
  Value labels = b.Select(
      real, CheckedLabels(b, b.Reshape(indices, real.shape()), logits.dim(1)),
      b.IntScalar(kIgnoredLabel));
  Value count = CountTrue(b, IsCounted(b, labels));
  return {Mean(b, b.Emit(op::kCrossEntropy, {logits, labels}), count), count,
          CountTrue(b, b.Equal(BestClass(b, logits), labels))};
}

Values CrossEntropyOfProbabilities(OpBuilder b, Value logits, Value wanted,
                                   Value real) {
  Value count = CountTrue(b, real);
  Value terms = b.Select(b.Reshape(real, {real.size(), 1}),
                         b.Mul(b.Emit(op::kLogSoftmax, {logits}), wanted), 0);
  Value right = b.Equal(BestClass(b, logits), BestClass(b, wanted));
  return {b.Neg(Mean(b, terms, count)), count,
          CountTrue(b, b.And(real, right))};
}

Values CrossEntropy(OpBuilder b, const Node& node) {
  Value output = FloatOutput(b, node);
  Value labels = node.input(1);
  const auto from_front = [&](int64_t axis) {
    return axis < 0 ? axis + output.rank() : axis;
  };
  const int64_t given_axis = node.attrs().GetInt("axis");
  const int64_t axis = from_front(given_axis);
  if (axis < 0 || axis >= output.rank()) {
    return b.Fail("an output of shape ", ShapeToString(output.shape()),
                  " has no class axis ", given_axis);
  }
  const int64_t softmax_axis =
      from_front(node.attrs().GetInt("softmax_axis", axis));
  if (softmax_axis != axis) {
    return b.Fail("the model ends in a Softmax over axis ", softmax_axis,
                  ", but the loss takes classes from axis ", axis,
                  "; use cross_entropy(axis=", softmax_axis, ")");
  }
  if (output.dim(axis) == 1) {
    return b.Fail("an output of shape ", ShapeToString(output.shape()),
                  " has one class along axis ", axis,
                  "; use binary_cross_entropy, or another axis");
  }

  Value logits = ClassesLast(b, output, axis);
  Shape shape = output.shape();
  shape.erase(shape.begin() + axis);
  Value real = b.Reshape(IsReal(b, node, shape), {logits.dim(0)});
  if (!IsFloat(labels.dtype())) {
    return CrossEntropyOfIndices(b, logits, LabelsInShape(b, node, shape),
                                 real);
  }
  if (labels.shape() != output.shape()) {
    return b.Fail("the labels are ", LongDTypeName(labels.dtype()),
                  ShapeToString(labels.shape()),
                  ", but must be integers, or probabilities of shape ",
                  ShapeToString(output.shape()));
  }
  return CrossEntropyOfProbabilities(
      b, logits, ClassesLast(b, b.Cast(labels, output.dtype()), axis), real);
}

Values BinaryCrossEntropy(OpBuilder b, const Node& node) {
  Value x = FloatOutput(b, node);
  Value y = b.Cast(LabelsInShape(b, node, x.shape()), x.dtype());

  // Rounded away from zero, exactly the values in [0, 1] become 0 or 1.
  Value rounded = b.Select(b.Less(y, 0), b.Floor(y), b.Neg(b.Floor(b.Neg(y))));
  Value counted = b.And(IsReal(b, node, x.shape()),
                        IsCounted(b, CheckedLabels(b, rounded, 2)));
  Value count = CountTrue(b, counted);

  // max(x, 0) - x y + log(1 + exp(-|x|)). With one condition for both max and
  // abs, the gradient is right at x = 0 too.
  Value negative = b.Less(x, 0);
  Value losses = b.Add(b.Sub(b.Select(negative, 0, x), b.Mul(x, y)),
                       b.Log1p(b.Exp(b.Select(negative, x, b.Neg(x)))));
  Value right = b.Equal(b.Greater(x, 0), b.Greater(y, 0.5));
  return {Mean(b, b.Select(counted, losses, 0), count), count,
          CountTrue(b, b.And(counted, right))};
}

Value Difference(OpBuilder b, const Node& node) {
  Value output = FloatOutput(b, node);
  return b.Sub(output,
               b.Cast(LabelsInShape(b, node, output.shape()), output.dtype()));
}

Values MeanOfAll(OpBuilder b, const Node& node, Value losses) {
  Value real = IsReal(b, node, losses.shape());
  Value count = CountTrue(b, real);
  return {Mean(b, b.Select(real, losses, 0), count), count};
}

Values MeanSquaredError(OpBuilder b, const Node& node) {
  return MeanOfAll(b, node, b.Square(Difference(b, node)));
}

Values MeanAbsoluteError(OpBuilder b, const Node& node) {
  return MeanOfAll(b, node, b.Abs(Difference(b, node)));
}

Values InnerProduct(OpBuilder b, const Node& node) {
  const Value output = FloatOutput(b, node);
  const Value gradient = node.input(1);
  if (gradient.shape() != node.input(0).shape() || !IsFloat(gradient.dtype())) {
    return b.Fail("the gradient '", node.attrs().GetString("input"), "' is ",
                  LongDTypeName(gradient.dtype()),
                  ShapeToString(gradient.shape()), ", but the output '",
                  node.attrs().GetString("output"), "' needs floats of shape ",
                  ShapeToString(node.input(0).shape()));
  }
  const Value total = b.Total(b.Mul(output, b.Cast(gradient, output.dtype())));
  return b.Cast(total, DType::kF64);  // One type for the sum over the outputs.
}

OpDef LossOp(std::string_view type, Values (*rule)(OpBuilder, const Node&),
             std::string attributes = "") {
  return {.key = absl::StrCat(loss_op::kDomain, ".", type),
          .inputs = {2, 3},
          .attributes = std::move(attributes),
          .decompose = rule};
}

}  // namespace

BENDAY_PLUGIN(registry) {
  registry.AddOp(
      {.key = absl::StrCat(loss_op::kDomain, ".", loss_op::kInnerProduct),
       .inputs = {2},
       .attributes = "output:string input:string",
       .decompose = InnerProduct});
  registry.AddOp(LossOp(loss_op::kCrossEntropy, CrossEntropy,
                        "axis:int softmax_axis:int?"));
  registry.AddOp(LossOp(loss_op::kBinaryCrossEntropy, BinaryCrossEntropy));
  registry.AddOp(LossOp(loss_op::kMeanSquaredError, MeanSquaredError));
  registry.AddOp(LossOp(loss_op::kMeanAbsoluteError, MeanAbsoluteError));
}

}  // namespace benday
