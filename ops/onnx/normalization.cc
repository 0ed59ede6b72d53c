// Normalisations: Softmax and the losses on it, and those by mean and variance.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

using RowFormula = Value (*)(OpBuilder, Value);

Value Softmax(OpBuilder b, Value x) { return b.Unary(op::kSoftmax, x); }
Value LogSoftmax(OpBuilder b, Value x) { return b.Unary(op::kLogSoftmax, x); }

Value Hardmax(OpBuilder b, Value x) {
  Value best = ArgExtreme(b, x, x.rank() - 1);
  return b.Cast(b.Equal(best, b.Iota(x.dim(-1))), x.dtype());
}

Value OverAxis(OpBuilder b, RowFormula formula, Value x, int64_t axis) {
  const int64_t last = x.rank() - 1;
  return b.MoveAxis(formula(b, b.MoveAxis(x, axis, last)), last, axis);
}

// Before opset 13, a row is all of the axes from `axis` on.
OnnxOp OverRows(std::string_view type, RowFormula formula) {
  const auto rule = [formula](OpBuilder b, const Node& node) {
    Value x = node.input();
    const bool flattens = Opset(node) < 13;
    const int64_t axis = AxisOf(b, node, flattens && x.rank() > 1 ? 1 : -1);
    if (!flattens || axis == x.rank() - 1) return OverAxis(b, formula, x, axis);
    return b.Reshape(formula(b, ToMatrix(b, x, axis)), x.shape());
  };
  return {type, {1}, "axis:int?", rule};
}

// The loss of each row of `scores`: [N,C]. A label of -1 gives zero.
using RowLoss = Value (*)(OpBuilder, Value scores, Value labels);

Value CrossEntropy(OpBuilder b, Value scores, Value labels) {
  return b.Emit(op::kCrossEntropy, {scores, labels});
}

Value NegatedScore(OpBuilder b, Value scores, Value labels) {
  Value starts = b.Mul(b.Iota(scores.dim(0)), b.IntScalar(scores.dim(1)));
  Value picked =
      b.Gather(b.Reshape(scores, {scores.size()}), b.Add(starts, labels), 0);
  return b.Select(b.Less(labels, 0), 0, b.Neg(picked));
}

Value ClassLoss(OpBuilder b, const Node& node, RowLoss row_loss) {
  Value scores = node.input(0);
  Value targets = node.input(1);
  Value class_weights = node.input(2);
  const int64_t classes = scores.dim(1);
  const std::string reduction =
      Choice(b, node, "reduction", {"mean", "sum", "none"});
  if (!RequireRank(b, scores, 2, kMaxRank, "the scores") ||
      !RequireInteger(b, targets, "the labels") ||
      !RequireShape(b, targets, Join({{scores.dim(0)}, Dims(scores, 2)}),
                    "the labels") ||
      !RequireShape(b, class_weights, {classes}, "the weights")) {
    return {};
  }
  const int64_t count = targets.size();
  const bool ignores = node.attrs().Has("ignore_index");
  const int64_t ignored = node.attrs().GetInt("ignore_index");
  Attributes range = {{"low", 0}, {"high", classes}, {"what", "label"}};
  if (ignores) range.Set("ignore", ignored);
  Value labels = b.Reshape(
      b.Emit(op::kCheckRange, {b.Cast(targets, DType::kI64)}, range), {count});
  if (ignores) {
    labels = b.Select(b.Equal(labels, b.IntScalar(ignored)), -1, labels);
  }
  Value rows =
      b.Reshape(b.MoveAxis(scores, 1, scores.rank() - 1), {count, classes});
  Value losses = b.Widen(row_loss(b, rows, labels));
  Value counted = b.Cast(b.GreaterEqual(labels, 0), losses.dtype());
  if (class_weights) {
    counted = b.Mul(counted, b.Widen(b.Gather(class_weights, labels, 0)));
    losses = b.Mul(losses, counted);
  }
  Value loss = reduction == "none" ? b.Reshape(losses, targets.shape())
                                   : b.Total(losses);
  if (reduction == "mean") {
    loss = ignores || class_weights ? b.Div(loss, b.Total(counted))
                                    : b.Div(loss, static_cast<double>(count));
  }
  return b.Cast(loss, scores.dtype());
}

Value NegativeLogLikelihoodLoss(OpBuilder b, const Node& node) {
  return ClassLoss(b, node, NegatedScore);
}

Values SoftmaxCrossEntropyLoss(OpBuilder b, const Node& node) {
  Value loss = ClassLoss(b, node, CrossEntropy);
  if (OutputCount(node) < 2) return loss;
  return {loss, OverAxis(b, LogSoftmax, node.input(), 1)};
}

double Epsilon(const Node& node) {
  return node.attrs().GetFloat("epsilon", 1e-5F);
}

// `x` in the type that its statistics are computed in. That is never below f32,
// nor below the precision of x.
Value Stashed(OpBuilder b, const Node& node, Value x) {
  RequireFloat(b, x, "the input");
  return TypeAttribute(b, node, "stash_type", DType::kF32) == DType::kF64
             ? b.Cast(x, DType::kF64)
             : b.Widen(x);
}

struct Moments {
  Value mean;
  Value centered;
  Value variance;  // Of the population.
};

Moments MomentsOf(OpBuilder b, Value x, const Ints& axes) {
  Value mean = b.ReduceMean(x, axes);
  Value centered = b.Sub(x, mean);
  return {mean, centered, b.ReduceMean(b.Square(centered), axes)};
}

Value InverseDeviation(OpBuilder b, const Node& node, Value variance) {
  return b.Div(1, b.Sqrt(b.Add(variance, Epsilon(node))));
}

// Normalises over the axes from `axis` on, with a scale and a bias that
// broadcast to those axes. Either may be null.
Value LayerNorm(OpBuilder b, const Node& node, Value x, int64_t axis,
                Value scale, Value bias) {
  const Shape inner = Dims(x, axis);
  const int64_t width = ElementCount(inner);
  const auto row = [&](Value given, double fallback) {
    if (!given) return b.Full({x.dtype(), {width}}, fallback);
    if (given.size() != width) {
      given = b.Broadcast(
          b.Reshape(given, Dims(given, given.rank() - std::ssize(inner))),
          inner);
    }
    return b.Reshape(b.Cast(given, x.dtype()), {width});
  };
  Value rows = b.Reshape(x, Join({Dims(x, 0, axis), {width}}));
  return b.Reshape(b.Emit(op::kLayerNorm, {rows, row(scale, 1), row(bias, 0)},
                          {{"epsilon", Epsilon(node)}}),
                   x.shape());
}

bool RequireBroadcast(OpBuilder b, Value factor, Value x) {
  return Require(b, BroadcastShapes(x.shape(), factor.shape()) == x.shape(),
                 "a scale or bias of shape ", ShapeToString(factor.shape()),
                 " must broadcast to ", ShapeToString(x.shape()));
}

Values LayerNormalization(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  Value scale = node.input(1);
  Value bias = node.input(2);
  const int64_t axis = AxisOf(b, node, -1);
  const DType stash = TypeAttribute(b, node, "stash_type", DType::kF32);
  if (!RequireBroadcast(b, scale, x) || !RequireBroadcast(b, bias, x)) {
    return {};
  }
  const auto same_for_all_rows = [&](Value factor) {
    return ElementCount(Dims(factor, 0, factor.rank() - x.rank() + axis)) == 1;
  };
  Value y = stash == DType::kF64 ? b.Cast(x, stash) : x;
  if (same_for_all_rows(scale) && same_for_all_rows(bias)) {
    y = b.Cast(LayerNorm(b, node, y, axis, scale, bias), x.dtype());
  } else {
    y = b.Mul(b.Cast(LayerNorm(b, node, y, axis, {}, {}), x.dtype()), scale);
    if (bias) y = b.Add(y, bias);
  }
  if (OutputCount(node) < 2) return y;
  // The composite's own statistics carry no gradient.
  const Moments moments =
      MomentsOf(b, Stashed(b, node, x), AxesFrom(axis, x.rank()));
  return {y, b.Cast(moments.mean, stash),
          b.Cast(InverseDeviation(b, node, moments.variance), stash)};
}

Value RMSNormalization(OpBuilder b, const Node& node) {
  Value x = Stashed(b, node, node.input(0));
  Value scale = node.input(1);
  RequireBroadcast(b, scale, x);
  Value power =
      b.ReduceMean(b.Square(x), AxesFrom(AxisOf(b, node, -1), x.rank()));
  Value normal = b.Mul(x, InverseDeviation(b, node, power));
  return b.Mul(b.Cast(normal, scale.dtype()), scale);
}

// Normalises each of `groups` runs of channels in each item, and then applies
// the node's scale and bias, which have `factors` elements.
Value NormalizeGroups(OpBuilder b, const Node& node, int64_t groups,
                      int64_t factors) {
  Value x = node.input();
  if (!RequireRank(b, x, 2, kMaxRank, "the input") ||
      !Require(b, groups > 0 && x.dim(1) % groups == 0, "cannot divide ",
               x.dim(1), " channels into ", groups, " groups") ||
      !RequireShape(b, node.input(1), {factors}, "the scale") ||
      !RequireShape(b, node.input(2), {factors}, "the bias")) {
    return {};
  }
  if (x.size() == 0) return x;
  const auto split = [&](Value value, int64_t parts) {
    return b.Reshape(value, {x.dim(0), parts, x.size() / x.dim(0) / parts});
  };
  Value y =
      split(LayerNorm(b, node, split(Stashed(b, node, x), groups), 2, {}, {}),
            factors);
  const auto factor = [&](int input) {
    return Along(b, b.Cast(node.input(input), y.dtype()), 1, 3);
  };
  y = b.Mul(y, factor(1));
  return b.Cast(b.Reshape(b.Add(y, factor(2)), x.shape()), x.dtype());
}

Value InstanceNormalization(OpBuilder b, const Node& node) {
  const int64_t channels = node.input().dim(1);
  return NormalizeGroups(b, node, channels, channels);
}

// Opset 18 has a scale for each group, and opset 21 one for each channel.
Value GroupNormalization(OpBuilder b, const Node& node) {
  const int64_t groups = node.attrs().GetInt("num_groups");
  const bool by_group = Opset(node) < 21 && node.input(1).size() == groups;
  return NormalizeGroups(b, node, groups,
                         by_group ? groups : node.input().dim(1));
}

bool UsesBatchStatistics(const Node& node) {
  const Attributes& attrs = node.attrs();
  if (Opset(node) < 7 || attrs.Has("is_test")) return !attrs.GetBool("is_test");
  return attrs.GetBool("training_mode",
                       Opset(node) < 14 && OutputCount(node) > 1);
}

// Two flags are not ONNX's. `unbiased` corrects the running variance as PyTorch
// does, and with `stores=0` the new statistics are only outputs.
Values BatchNormalization(OpBuilder b, const Node& node) {
  Value x = Stashed(b, node, node.input());
  if (!RequireRank(b, x, 1, kMaxRank, "the input")) return {};
  const bool spatial = node.attrs().GetBool("spatial", true);
  const Shape each = spatial && x.rank() > 1 ? Shape{x.dim(1)} : Dims(x, 1);
  const Ints axes = Join({{0}, AxesFrom(1 + std::ssize(each), x.rank())});
  const auto operand = [&](int input) {
    Value value = node.input(input);
    RequireShape(b, value, x.rank() > 1 ? each : Shape{1},
                 "the scale, bias, mean and variance");
    return b.Reshape(b.Cast(value, x.dtype()),
                     Join({{1}, each, Shape(axes.size() - 1, 1)}));
  };
  Value scale = operand(1);
  Value bias = operand(2);
  Value mean = operand(3);
  Value variance = operand(4);
  const auto gain_for = [&](Value spread) {
    return b.Mul(scale, InverseDeviation(b, node, spread));
  };
  const auto normalize = [&](Value centered, Value gain, Value shift) {
    return b.Cast(b.Add(b.Mul(centered, gain), shift), node.input().dtype());
  };
  if (!UsesBatchStatistics(node)) {
    return normalize(b.Sub(x, mean), gain_for(variance), bias);
  }

  // The mean gets its gradient through the bias, by a term that is zero. That
  // saves summing a whole image for it; the variance does not depend on it.
  const Value batch_mean = b.ReduceMean(x, axes);
  const Value fixed_mean = b.StopGradient(batch_mean);
  const Value centered = b.Sub(x, fixed_mean);
  const Value batch_variance = b.ReduceMean(b.Square(centered), axes);
  const Value gain = gain_for(batch_variance);
  const Value shift =
      b.Sub(bias, b.Mul(b.Sub(batch_mean, fixed_mean), b.StopGradient(gain)));
  const double momentum = node.attrs().GetFloat("momentum", 0.9F);
  const auto like = [&](int input, Value value) {
    Value given = node.input(input);
    return b.Cast(b.Reshape(value, given.shape()), given.dtype());
  };
  const auto update = [&](int input, Value running, Value observed) {
    Value kept = b.Mul(running, momentum);
    Value next = like(input, b.Add(kept, b.Mul(observed, 1 - momentum)));
    if (ImportContext* context = b.builder().context();
        context && b.ok() && node.attrs().GetBool("stores", true)) {
      context->Assign(node.input(input), next);
    }
    return next;
  };
  Value estimate = batch_variance;
  if (node.attrs().GetBool("unbiased") && x.size() > mean.size()) {
    estimate = b.Mul(estimate, static_cast<double>(x.size()) /
                                   static_cast<double>(x.size() - mean.size()));
  }
  return {normalize(centered, gain, shift), update(3, mean, batch_mean),
          update(4, variance, estimate), like(3, batch_mean),
          like(4, batch_variance)};
}

Value MeanVarianceNormalization(OpBuilder b, const Node& node) {
  Value x = Stashed(b, node, node.input());
  Ints axes = Axes(b, node.attrs().GetInts("axes", {0, 2, 3}), x.rank());
  std::ranges::sort(axes);
  const Moments moments = MomentsOf(b, x, axes);
  Value deviation = b.Add(Root(b, moments.variance, 2), 1e-9);
  return b.Cast(b.Div(moments.centered, deviation), node.input().dtype());
}

// A vector of zeros stays as it is.
Value LpNormalization(OpBuilder b, const Node& node) {
  Value x = Stashed(b, node, node.input());
  const int64_t p = node.attrs().GetInt("p", 2);
  Require(b, p == 1 || p == 2, "p must be 1 or 2, not ", p);
  Value powers = p == 1 ? b.Abs(x) : b.Square(x);
  Value norm = Root(b, b.ReduceSum(powers, {AxisOf(b, node, -1)}), p);
  return b.Cast(b.Div(x, b.Select(b.Equal(norm, 0), 1, norm)),
                node.input().dtype());
}

Value LRN(OpBuilder b, const Node& node) {
  Value x = Stashed(b, node, node.input());
  const Attributes& attrs = node.attrs();
  const int64_t size = attrs.GetInt("size");
  if (!RequireRank(b, x, 2, kMaxRank, "the input") ||
      !RequireExtent(b, size, 1, "size")) {
    return {};
  }
  const int64_t channels = x.dim(1);
  Value padded = PadAxis(b, b.Square(x), 1, (size - 1) / 2, size / 2,
                         b.Scalar(x.dtype(), 0));
  Value windows = b.Add(Along(b, b.Iota(channels), 0, 2), b.Iota(size));
  Value sums =
      b.Reshape(b.ReduceSum(b.Gather(padded, windows, 1), {2}), x.shape());
  const double gain =
      attrs.GetFloat("alpha", 1e-4F) / static_cast<double>(size);
  Value base = b.Add(b.Mul(sums, gain), attrs.GetFloat("bias", 1));
  return b.Cast(b.Mul(x, b.Pow(base, -attrs.GetFloat("beta", 0.75))),
                node.input().dtype());
}

}  // namespace

OnnxOps NormalizationOps() {
  constexpr char kLoss[] = "ignore_index:int? reduction:string?";
  constexpr char kLayer[] = "axis:int? epsilon:float? stash_type:int?";
  return {
      OverRows("Hardmax", Hardmax),
      OverRows("LogSoftmax", LogSoftmax),
      OverRows("Softmax", Softmax),
      {"BatchNormalization",
       {5},
       "epsilon:float? is_test:int? momentum:float? spatial:int? "
       "stores:int? training_mode:int? unbiased:int?",
       BatchNormalization},
      {"GroupNormalization",
       {3},
       "epsilon:float? num_groups:int stash_type:int?",
       GroupNormalization},
      {"InstanceNormalization", {3}, "epsilon:float?", InstanceNormalization},
      {"LayerNormalization", {2, 3}, kLayer, LayerNormalization},
      {"LpNormalization", {1}, "axis:int? p:int?", LpNormalization},
      {"LRN", {1}, "alpha:float? beta:float? bias:float? size:int", LRN},
      {"MeanVarianceNormalization",
       {1},
       "axes:ints?",
       MeanVarianceNormalization},
      {"NegativeLogLikelihoodLoss", {2, 3}, kLoss, NegativeLogLikelihoodLoss},
      {"RMSNormalization", {2}, kLayer, RMSNormalization},
      {"SoftmaxCrossEntropyLoss", {2, 3}, kLoss, SoftmaxCrossEntropyLoss},
  };
}

}  // namespace benday::onnx_ops
