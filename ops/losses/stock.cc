// The stock losses.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "ops/losses/families.h"
#include "ops/losses/logits.h"
#include "ops/losses/means.h"
#include "ops/op_builder.h"

namespace benday::loss_op {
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

bool CheckOutput(OpBuilder b, const Node& node) {
  const Value output = node.input(0);
  if (!IsFloat(output.dtype())) {
    b.Fail("the output holds ", LongDTypeName(output.dtype()),
           ", and a loss needs floats; choose another output");
  }
  if (output.size() == 0) b.Fail("the batch is empty");
  return b.ok();
}

Value FloatOutput(OpBuilder b, const Node& node) {
  return CheckOutput(b, node) ? b.Widen(node.input(0)) : Value();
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

// Each row's sum of -log(p), with a factor for each class if there are any.
Value SumOverClasses(OpBuilder b, Value logits, Value factors) {
  Value logs = b.Emit(op::kLogSoftmax, {logits});
  if (factors) logs = b.Mul(logs, factors);
  return b.Neg(b.Reshape(b.ReduceSum(logs, {1}), {logits.dim(0)}));
}

// Mixes in the loss against a uniform label.
Value Smoothed(OpBuilder b, const Node& node, Value losses, Value logits,
               Value class_weights, Value counted) {
  const double smoothing = node.attrs().GetFloat("smoothing");
  if (smoothing == 0) return losses;
  const Value uniform =
      b.Select(counted, SumOverClasses(b, logits, class_weights), 0);
  return b.Add(b.Mul(losses, 1 - smoothing),
               b.Mul(uniform, smoothing / static_cast<double>(logits.dim(1))));
}

// The labels have the axes of the output, and the logits are a matrix.
Values CrossEntropyOfIndices(OpBuilder b, const Node& node, Value logits,
                             Value given) {
  const Shape rows = {logits.dim(0)};
  const Value labels =
      b.Select(b.Reshape(IsReal(b, node, given.shape()), rows),
               CheckedLabels(b, b.Reshape(given, rows), logits.dim(1)),
               b.IntScalar(kIgnoredLabel));
  Terms terms = {b.Emit(op::kCrossEntropy, {logits, labels}),
                 IsCounted(b, labels)};
  const Value weights = ClassWeights(b, node, logits.dim(1), logits);
  if (weights) {
    terms.shares = b.Gather(weights, b.Max(labels, 0), 0);
    terms.losses = b.Mul(terms.losses, terms.shares);
  }
  terms.losses =
      Smoothed(b, node, terms.losses, logits, weights, terms.counted);
  if (!b.ok()) return {};
  const Values mean = MeanAndCount(b, node, given.shape(), terms);
  // No class equals an ignored label. Saying so shows passes that nothing reads
  // the scores of such a row.
  const Value right =
      b.And(terms.counted, b.Equal(BestClass(b, logits), labels));
  return {mean[0], mean[1], CountTrue(b, right), CountTrue(b, terms.counted)};
}

// As in PyTorch, class weights here leave the divisor alone.
Values CrossEntropyOfProbabilities(OpBuilder b, const Node& node, Value logits,
                                   Value wanted, const Shape& shape) {
  const Value real = b.Reshape(IsReal(b, node, shape), {logits.dim(0)});
  const Value weights = ClassWeights(b, node, logits.dim(1), logits);
  const Value plain = b.Select(
      real,
      SumOverClasses(b, logits, weights ? b.Mul(wanted, weights) : wanted), 0);
  const Value losses = Smoothed(b, node, plain, logits, weights, real);
  if (!b.ok()) return {};
  const Values mean = MeanAndCount(b, node, shape, {losses, real});
  const Value right = b.Equal(BestClass(b, logits), BestClass(b, wanted));
  return {mean[0], mean[1], CountTrue(b, b.And(real, right)),
          CountTrue(b, real)};
}

Shape WithoutAxis(Shape shape, int64_t axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

int64_t FromFront(int64_t axis, Value x) {
  return axis < 0 ? axis + x.rank() : axis;
}

// The axes that may hold classes. `labels` may be null.
Ints AxesThatFit(Value output, Value labels) {
  Ints exact;
  Ints loose;
  for (int64_t axis = output.rank() > 1 ? 1 : 0; axis < output.rank(); ++axis) {
    if (output.dim(axis) == 1) continue;
    const Shape rest = WithoutAxis(output.shape(), axis);
    if (!labels || IsFloat(labels.dtype()) || rest == labels.shape()) {
      exact.push_back(axis);
    } else if (WithoutOnes(rest) == WithoutOnes(labels.shape())) {
      loose.push_back(axis);
    }
  }
  return exact.empty() ? loose : exact;
}

int64_t InferredAxis(OpBuilder b, const Node& node, Value labels) {
  const Value output = node.input(0);
  const Ints fitting = AxesThatFit(output, labels);
  if (fitting.size() == 1) return fitting[0];
  const int64_t likely =
      FromFront(node.attrs().GetInt("likely_axis", -1), output);
  if (fitting.empty()) return likely;  // The labels will be refused.
  const Ints sizes = node.attrs().GetInts("likely_sizes");
  if (node.attrs().Has("likely_axis") &&
      std::ranges::count(fitting, likely) > 0 &&
      (sizes.empty() || std::ranges::count(sizes, output.dim(likely)) > 0)) {
    return likely;
  }
  if (labels) {
    b.Fail("an output of shape ", ShapeToString(output.shape()),
           " may have its classes on axis ", absl::StrJoin(fitting, " or "),
           "; say which, as in cross_entropy(axis=", fitting[0], ")");
  }
  return fitting.back();
}

// Valid unless the builder has failed.
int64_t ClassAxis(OpBuilder b, const Node& node, const ClassLogits& logits,
                  Value labels) {
  const Value output = node.input(0);
  int64_t given = node.attrs().GetInt("axis");
  if (!node.attrs().Has("axis")) {
    given = logits.softmax_axis ? *logits.softmax_axis
                                : InferredAxis(b, node, labels);
  }
  const int64_t axis = FromFront(given, output);
  if (axis < 0 || axis >= output.rank()) {
    b.Fail("an output of shape ", ShapeToString(output.shape()),
           " has no class axis ", given);
  } else if (const int64_t own = logits.softmax_axis.value_or(axis);
             own != axis) {
    b.Fail("the model ends in a Softmax over axis ", own,
           ", but the loss takes classes from axis ", axis,
           "; use cross_entropy(axis=", own, ")");
  } else if (output.dim(axis) == 1) {
    b.Fail("an output of shape ", ShapeToString(output.shape()),
           " has one class along axis ", axis,
           "; use binary_cross_entropy, or another axis");
  }
  return axis;
}

Values ExampleLabels(OpBuilder b, const Node& node) {
  if (!CheckOutput(b, node)) return {};
  const int64_t axis = ClassAxis(b, node, LogitsOfClasses(b, node), Value());
  if (!b.ok()) return {};
  return b.Full({DType::kI64, WithoutAxis(node.input(0).shape(), axis)}, 0);
}

Values CrossEntropy(OpBuilder b, const Node& node) {
  if (!CheckOutput(b, node)) return {};
  const ClassLogits found = LogitsOfClasses(b, node);
  const Value output = found.values;
  const Value labels = node.input(1);
  const int64_t axis = ClassAxis(b, node, found, labels);
  if (!b.ok()) return {};

  Value logits = ClassesLast(b, output, axis);
  const Shape shape = WithoutAxis(output.shape(), axis);
  if (!IsFloat(labels.dtype())) {
    const Value indices = LabelsInShape(b, node, shape);
    return b.ok() ? CrossEntropyOfIndices(b, node, logits, indices) : Values();
  }
  if (labels.shape() != output.shape()) {
    return b.Fail("the labels are ", LongDTypeName(labels.dtype()),
                  ShapeToString(labels.shape()),
                  ", but must be integers, or probabilities of shape ",
                  ShapeToString(output.shape()));
  }
  return CrossEntropyOfProbabilities(
      b, node, logits, ClassesLast(b, b.Cast(labels, output.dtype()), axis),
      shape);
}

Values Accuracy(OpBuilder b, const Node& node) {
  const Value output = node.input(0);
  const Value given = node.input(1);
  const int64_t last = output.rank() - 1;
  if (!IsFloat(output.dtype()) || IsFloat(given.dtype()) || last < 1 ||
      output.dim(last) < 2 || output.size() == 0 ||
      given.shape() != WithoutAxis(output.shape(), last)) {
    return {b.IntScalar(0), b.IntScalar(0)};
  }
  const Shape rows = {given.size()};
  const Value labels = b.Reshape(b.Cast(given, DType::kI64), rows);
  const Value counted = b.And(b.Reshape(IsReal(b, node, given.shape()), rows),
                              b.GreaterEqual(labels, 0));
  const Value best = BestClass(b, ClassesLast(b, b.Widen(output), last));
  return {CountTrue(b, b.And(counted, b.Equal(best, labels))),
          CountTrue(b, counted)};
}

// Shifting the labels, and not the logits, spares a copy of those.
Values NextToken(OpBuilder b, const Node& node) {
  if (!CheckOutput(b, node)) return {};
  const Value logits = LogitsOfClasses(b, node).values;
  const Value given = node.input(1);
  if (!b.ok()) return {};
  if (logits.rank() != 3 || IsFloat(given.dtype()) ||
      given.shape() != WithoutAxis(logits.shape(), 2)) {
    return b.Fail(
        "needs logits of [batch, length, vocabulary] and integer labels of "
        "[batch, length], not ",
        ShapeToString(logits.shape()), " and ", LongDTypeName(given.dtype()),
        ShapeToString(given.shape()));
  }
  const Value checked = CheckedLabels(b, given, logits.dim(2));
  const Value next =
      b.Concat({b.SliceAxis(checked, 1, 1, given.dim(1) - 1),
                b.Full({DType::kI64, {given.dim(0), 1}}, kIgnoredLabel)},
               1);
  const Value labels = b.Reshape(b.Select(IsReal(b, node, given.shape()), next,
                                          b.IntScalar(kIgnoredLabel)),
                                 {given.size()});
  const Value losses =
      b.Emit(op::kCrossEntropy, {ClassesLast(b, logits, 2), labels});
  if (!b.ok()) return {};
  return MeanAndCount(b, node, given.shape(), {losses, IsCounted(b, labels)});
}

// An answer is a set of labels, and is right only if all of them are. Judged
// one by one, a model that predicts none of many rare labels would look good.
Values CountAnswers(OpBuilder b, const Node& node, Value counted,
                    Value predicted, Value wanted) {
  const Value wrong = b.And(counted, b.Not(b.Equal(predicted, wanted)));
  const int64_t likely =
      FromFront(node.attrs().GetInt("likely_axis", -1), counted);
  const auto any = [&](Value flags) {
    if (flags.rank() < 2 || likely < 1) return flags;
    return b.Greater(b.ReduceMax(b.Cast(flags, DType::kF32), {likely}), 0);
  };
  const Value judged = CountTrue(b, any(counted));
  predicted = b.And(counted, predicted);
  wanted = b.And(counted, wanted);
  return {b.Sub(judged, CountTrue(b, any(wrong))), judged,
          CountTrue(b, b.And(predicted, wanted)),
          b.Add(CountTrue(b, predicted), CountTrue(b, wanted))};
}

Values BinaryCrossEntropy(OpBuilder b, const Node& node) {
  if (!CheckOutput(b, node)) return {};
  Value x = LogOdds(b, node);
  Value y = b.Cast(LabelsInShape(b, node, x.shape()), x.dtype());

  // Rounded away from zero, exactly the values in [0, 1] become 0 or 1.
  Value rounded = b.Select(b.Less(y, 0), b.Floor(y), b.Neg(b.Floor(b.Neg(y))));
  Value counted = b.And(IsReal(b, node, x.shape()),
                        IsCounted(b, CheckedLabels(b, rounded, 2)));
  Values results =
      CountAnswers(b, node, counted, b.Greater(x, 0), b.Greater(y, 0.5));
  if (const double share = node.attrs().GetFloat("smoothing"); share != 0) {
    y = b.Add(b.Mul(y, 1 - share), share / 2);
  }

  // max(x, 0) - x y + log(1 + exp(-|x|)). With one condition for both max and
  // abs, the gradient is right at x = 0 too.
  Value negative = b.Less(x, 0);
  const Value tail = b.Log1p(b.Exp(b.Select(negative, x, b.Neg(x))));
  Value losses = b.Add(b.Sub(b.Select(negative, 0, x), b.Mul(x, y)), tail);
  const int64_t scores = x.rank() > 1 ? x.dim(-1) : 1;
  if (const Value weights = ClassWeights(b, node, scores, x)) {
    const Value of_yes = b.Add(b.Select(negative, b.Neg(x), 0), tail);
    losses = b.Add(losses, b.Mul(b.Mul(b.Sub(weights, 1), y), of_yes));
  }
  if (!b.ok()) return {};
  const Values mean =
      MeanAndCount(b, node, x.shape(), {b.Select(counted, losses, 0), counted});
  results.insert(results.begin(), {mean[0], mean[1]});
  return results;
}

Value Difference(OpBuilder b, const Node& node) {
  Value output = FloatOutput(b, node);
  return b.Sub(output,
               b.Cast(LabelsInShape(b, node, output.shape()), output.dtype()));
}

Values MeanOfAll(OpBuilder b, const Node& node, Value losses) {
  Value real = IsReal(b, node, losses.shape());
  if (!b.ok()) return {};
  return MeanAndCount(b, node, losses.shape(),
                      {b.Select(real, losses, 0), real});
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

}  // namespace

void AddStockLosses(Registry& registry) {
  constexpr char kOfClasses[] =
      "axis:int? likely_axis:int? likely_sizes:ints? activation:string? "
      "scale:float? softmax_axis:int? flattens:int? class_weights:floats? "
      "smoothing:float?";
  AddMacro(registry, kInnerProduct, {2}, InnerProduct,
           "output:string input:string");
  AddMacro(registry, kAccuracy, {2, 3}, Accuracy);
  AddMacro(registry, kCrossEntropy, {2, 6}, CrossEntropy, kOfClasses);
  AddMacro(registry, kNextToken, {2, 6}, NextToken, kOfClasses);
  AddMacro(registry, kExampleLabels, {1, 6}, ExampleLabels, kOfClasses);
  AddMacro(registry, kBinaryCrossEntropy, {2, 6}, BinaryCrossEntropy,
           kOfClasses);
  AddMacro(registry, kMeanSquaredError, {2, 6}, MeanSquaredError);
  AddMacro(registry, kMeanAbsoluteError, {2, 6}, MeanAbsoluteError);
}

}  // namespace benday::loss_op
