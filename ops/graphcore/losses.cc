// L1, IdentityLoss, Nll and Ctc.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "ops/graphcore/families.h"
#include "ops/graphcore/vocabulary.h"
#include "ops/type_rules.h"

namespace benday::graphcore {
namespace {

constexpr double kLeastNormalHalf = 0x1p-14;

enum class Reduction : uint8_t { kSum, kMean, kNone };

Reduction ReductionOf(OpBuilder b, const Node& node) {
  const std::string name = node.attrs().GetString("reduction", "Mean");
  if (name == "Sum") return Reduction::kSum;
  if (name == "Mean") return Reduction::kMean;
  Require(b, name == "None", "reduction must be Sum, Mean or None, not '", name,
          "'");
  return Reduction::kNone;
}

absl::StatusOr<Types> InferFloat(const Node& node) {
  const Value x = node.input();
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  return Types{
      {x.dtype(), node.attrs().GetBool("total") ? Shape() : x.shape()}};
}

Value L1Loss(OpBuilder b, const Node& node) {
  Value y = b.Abs(b.Widen(node.input()));
  if (node.attrs().GetBool("total")) y = b.Total(y);
  return b.Cast(b.Mul(y, node.attrs().GetFloat("scale")), node.input().dtype());
}

Value L1LossGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const Value x = node.input();
  const double scale = node.attrs().GetFloat("scale");
  // As a subnormal factor it would lose the digits that a loss scale is to
  // keep.
  const bool tiny =
      x.dtype() == DType::kF16 && std::abs(scale) < kLeastNormalHalf;
  Value slope =
      tiny ? b.Mul(b.Mul(c.dy[0], scale / kLeastNormalHalf), kLeastNormalHalf)
           : b.Mul(c.dy[0], scale);
  return b.Mul(b.Sign(x), slope);
}

Value BoundedLog(OpBuilder b, const Node& node) {
  Value x = b.Max(b.Widen(node.input()), node.attrs().GetFloat("floor"));
  return b.Cast(b.Log(x), node.input().dtype());
}

Value BoundedLogGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Div(c.dy[0],
               b.Max(node.input(), node.attrs().GetFloat("slope_floor")));
}

Value L1(OpBuilder b, const Node& node) {
  const Value x = node.input();
  const Reduction reduction = ReductionOf(b, node);
  Require(b, x.rank() > 0, "the input must have at least one axis");
  double scale = node.attrs().GetFloat("lambda");
  if (reduction == Reduction::kMean) scale /= static_cast<double>(x.size());
  Attributes attrs = {{"scale", scale}};
  if (reduction != Reduction::kNone) attrs.Set("total", 1);
  return b.Emit(op::kL1Loss, x, attrs);
}

Value IdentityLoss(OpBuilder b, const Node& node) {
  const Value x = node.input();
  const Reduction reduction = ReductionOf(b, node);
  if (reduction == Reduction::kNone) return x;
  if (reduction == Reduction::kSum) return b.Total(x);
  return b.Reshape(b.ReduceMean(x, AllAxes(x.rank())), {});
}

Value Nll(OpBuilder b, const Node& node) {
  const Value p = node.input(0);
  const Value given = node.input(1);
  const Reduction reduction = ReductionOf(b, node);
  if (!Require(b, IsFloat(p.dtype()) && p.rank() > 0,
               "the probabilities must be floats with an axis of classes, not ",
               p.type().ToString()) ||
      !Require(b, IsInteger(given.dtype()), "the labels must be integers, not ",
               LongDTypeName(given.dtype()))) {
    return {};
  }
  const Shape rows(p.shape().begin(), p.shape().end() - 1);
  const int64_t count = ElementCount(rows);
  if (!Require(b, given.shape() == rows || (count == 1 && given.size() == 1),
               "the labels must have the shape ", ShapeToString(rows), ", not ",
               ShapeToString(given.shape()))) {
    return {};
  }
  const bool forgives = node.attrs().GetBool("ignoresBeyond");
  const bool ignores = forgives || node.attrs().Has("ignoreIndex");
  int64_t ignored = node.attrs().GetInt("ignoreIndex", p.dim(-1));
  if (given.dtype() == DType::kU32) ignored = static_cast<uint32_t>(ignored);
  Attributes range = {{"low", 0}, {"high", p.dim(-1)}, {"what", "label"}};
  if (ignores) range.Set("ignore", ignored);
  Value labels = b.Cast(given, DType::kI64);
  if (forgives) {
    labels = b.Select(b.Less(labels, b.IntScalar(p.dim(-1))), labels,
                      b.IntScalar(ignored));
  }
  labels = b.Emit(op::kCheckRange, labels, range);
  Value skipped = ignores ? b.Equal(labels, b.IntScalar(ignored)) : Value();
  if (ignores) labels = b.Select(skipped, 0, labels);

  Value starts =
      b.Reshape(b.Mul(b.Iota(count), b.IntScalar(p.dim(-1))), given.shape());
  Value y =
      b.Widen(b.Gather(b.Reshape(p, {p.size()}), b.Add(starts, labels), 0));
  if (!node.attrs().GetBool("inputIsLogProbability")) {
    const bool half = p.dtype() == DType::kF16;
    y = b.Emit(op::kBoundedLog, y,
               {{"floor", half ? kLeastNormalHalf : 1e-7},
                {"slope_floor", half ? kLeastNormalHalf : 1e-10}});
  }
  y = ignores ? b.Select(skipped, 0, b.Neg(y)) : b.Neg(y);
  if (reduction != Reduction::kNone) y = b.Total(y);
  if (reduction == Reduction::kMean) {
    y = ignores ? b.Div(y, b.Max(b.Total(b.Cast(b.Not(skipped), y.dtype())), 1))
                : b.Div(y, static_cast<double>(std::max<int64_t>(count, 1)));
  }
  return b.Cast(y, p.dtype());
}

// Stands for the logarithm of zero, which would make gradients NaN.
constexpr double kImpossible = -1e30;

Value LogSumExp(OpBuilder b, Value x, int64_t axis) {
  Value most = b.StopGradient(b.ReduceMax(x, {axis}));
  return b.Add(b.Log(b.ReduceSum(b.Exp(b.Sub(x, most)), {axis})), most);
}

// Each row moves right, and `fill` comes in.
Value Shifted(OpBuilder b, Value x, int64_t by, double fill) {
  const TensorType start = {x.dtype(), {1, x.dim(1), by}};
  return b.SliceAxis(b.Concat({b.Full(start, fill), x}, 2), 2, 0, x.dim(2));
}

// The forward algorithm, over paths through the labels with blanks around each.
Value Ctc(OpBuilder b, const Node& node) {
  const Value scores = node.input(0);
  const Value targets = node.input(1);
  const int64_t steps = scores.dim(0);
  const int64_t items = scores.dim(1);
  const int64_t classes = scores.dim(2);
  const int64_t longest = targets.dim(1);
  const int64_t blank = node.attrs().GetInt("blank");
  const Reduction reduction = ReductionOf(b, node);
  const std::optional<DType> dtype =
      DTypeFromOnnx(node.attrs().GetInt("to", OnnxCode(scores.dtype())));
  if (!Require(b, IsFloat(scores.dtype()) && scores.rank() == 3,
               "the log-probabilities must be floats of the shape [time, "
               "batch, class], not ",
               scores.type().ToString()) ||
      !Require(b,
               targets.shape() == Shape{items, longest} &&
                   node.input(2).shape() == Shape{items} &&
                   node.input(3).shape() == Shape{items} &&
                   IsInteger(targets.dtype()) &&
                   IsInteger(node.input(2).dtype()) &&
                   IsInteger(node.input(3).dtype()),
               "each of the ", items,
               " items needs a row of targets and two lengths, all integers") ||
      !Require(b, blank >= 0 && blank < classes, "the blank ", blank,
               " is none of the ", classes, " classes") ||
      !Require(b, dtype && IsFloat(*dtype), "the result must be a float")) {
    return {};
  }
  const auto checked = [&](Value x, int64_t most, const char* what) {
    return b.Emit(op::kCheckRange, b.Cast(x, DType::kI64),
                  {{"low", 0}, {"high", most + 1}, {"what", what}});
  };
  const Shape column = {1, items, 1};
  Value times = b.Reshape(checked(node.input(2), steps, "length"), column);
  Value lengths = b.Reshape(checked(node.input(3), longest, "length"), column);
  Value labels =
      checked(b.Select(b.Less(b.Iota(longest), lengths),
                       b.Cast(targets, DType::kI64), b.IntScalar(blank)),
              classes - 1, "label");
  const int64_t states = (2 * longest) + 1;
  labels = b.Add(b.Unslice(b.Sub(labels, b.IntScalar(blank)), {0, 0, 1},
                           {1, items, states}, {1, 1, 2}),
                 b.IntScalar(blank));
  Value repeats = b.Equal(labels, Shifted(b, labels, 2, 0));
  Value starts = b.Reshape(b.Mul(b.Iota(items), b.IntScalar(classes)), column);
  Value emitted =
      b.Max(b.Gather(b.Reshape(b.Widen(scores), {steps, items * classes}),
                     b.Reshape(b.Add(starts, labels), {items, states}), 1),
            kImpossible);

  Value paths = Shifted(
      b, b.Full({emitted.dtype(), {1, items, states}}, kImpossible), 1, 0);
  for (int64_t step = 0; step < steps && b.ok(); ++step) {
    Value skipping =
        b.Select(repeats, kImpossible, Shifted(b, paths, 2, kImpossible));
    Value ways =
        b.Concat({paths, Shifted(b, paths, 1, kImpossible), skipping}, 0);
    Value next = b.Add(LogSumExp(b, ways, 0), b.SliceAxis(emitted, 0, step, 1));
    paths = b.Select(b.Less(b.IntScalar(step), times), next, paths);
  }
  Value left = b.Sub(b.Mul(lengths, 2), b.Iota(states));
  Value ends = b.Or(b.Equal(left, 0), b.Equal(left, 1));
  Value y = b.Neg(LogSumExp(b, b.Select(ends, paths, kImpossible), 2));
  y = b.Select(b.Greater(y, -kImpossible / 2),
               node.attrs().GetBool("zeroInfinity")
                   ? 0
                   : std::numeric_limits<double>::infinity(),
               y);
  if (reduction == Reduction::kMean) {
    y = b.Div(b.Div(y, b.Cast(b.Max(lengths, 1), y.dtype())),
              static_cast<double>(items));
  }
  return b.Cast(
      reduction == Reduction::kNone ? b.Reshape(y, {items}) : b.Total(y),
      dtype.value_or(y.dtype()));
}

}  // namespace

void AddLosses(Registry& registry) {
  registry.AddOp({.key = std::string(op::kL1Loss),
                  .attributes = "scale:float total:int?",
                  .infer = InferFloat,
                  .decompose = L1Loss,
                  .gradient = L1LossGradient});
  registry.AddOp({.key = std::string(op::kBoundedLog),
                  .attributes = "floor:float slope_floor:float",
                  .infer = InferFloat,
                  .decompose = BoundedLog,
                  .gradient = BoundedLogGradient,
                  .elementwise = true});
  AddMacro(registry, "Ctc", {4},
           "blank:int? reduction:string? to:int? zeroInfinity:int?", Ctc);
  AddMacro(registry, "L1", {1}, "lambda:float reduction:string?", L1);
  AddMacro(registry, "IdentityLoss", {1}, "reduction:string?", IdentityLoss);
  AddMacro(registry, "Nll", {2},
           "ignoreIndex:int? ignoresBeyond:int? "
           "inputIsLogProbability:int? reduction:string?",
           Nll);
}

}  // namespace benday::graphcore
