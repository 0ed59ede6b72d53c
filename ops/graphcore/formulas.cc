// Arithmetic, normalisation, LSTM and calls.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/model.h"
#include "ops/graphcore/families.h"
#include "ops/graphcore/vocabulary.h"

namespace benday::graphcore {
namespace {

// Integers are scaled as f64, and truncated.
Value Scale(OpBuilder b, const Node& node) {
  const Value x = node.input();
  return b.Cast(b.Mul(AsReal(b, x), node.attrs().GetFloat("scale")), x.dtype());
}

// The third and fourth inputs take the place of the attributes.
Value ScaledAdd(OpBuilder b, const Node& node) {
  const auto term = [&](int index) {
    Value x = AsReal(b, node.input(index));
    Value factor = node.input(index + 2);
    if (factor) return b.Mul(x, b.Cast(factor, x.dtype()));
    return b.Mul(x, node.attrs().GetFloat(absl::StrCat("scale", index), 1));
  };
  return b.Cast(b.Add(term(0), term(1)), node.input().dtype());
}

Value BitwiseXnor(OpBuilder b, const Node& node) {
  return b.Not(b.Binary(op::kXor, node.input(0), node.input(1)));
}

// The count of boundaries that are below x or, with `right`, not above it. It
// bisects as PyTorch does, so NaN passes them all.
Value Bucketize(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const Value bounds = node.input(1);
  if (!Require(b, bounds.rank() == 1, "the boundaries must have one axis"))
    return {};
  const TensorType positions = {DType::kI64, x.shape()};
  Value low = b.Full(positions, 0);
  Value high = b.Full(positions, static_cast<double>(bounds.size()));
  for (int64_t left = bounds.size(); left > 0; left /= 2) {
    const Value middle = b.Div(b.Add(low, high), 2);
    const Value bound = b.Gather(bounds, middle, 0);
    const Value stops = b.Or(b.Equal(low, high), node.attrs().GetBool("right")
                                                     ? b.Less(x, bound)
                                                     : b.LessEqual(x, bound));
    low = b.Select(stops, low, b.Add(middle, 1));
    high = b.Select(stops, middle, high);
  }
  return b.Cast(low, DType::kI32);
}

Value IncrementMod(OpBuilder b, const Node& node) {
  const Value x = node.input();
  const double modulus = node.attrs().GetFloat("modulus");
  Require(b, modulus != 0, "the modulus cannot be 0");
  return b.Cast(
      b.Rem(b.Add(AsReal(b, x), node.attrs().GetFloat("increment")), modulus),
      x.dtype());
}

// Also pads the three channels to four.
Value NormalizeImage(OpBuilder b, const Node& node) {
  const Value image = node.input();
  if (!Require(b,
               image.rank() > 0 && image.dim(-1) == 3 &&
                   node.input(1).size() == 3 && node.input(2).size() == 3,
               "the image's last axis, the offsets and the scales must have 3 "
               "channels") ||
      !Require(b, IsFloat(image.dtype()) || image.dtype() == DType::kU8,
               "the image must hold floats or uint8, not ",
               LongDTypeName(image.dtype()))) {
    return {};
  }
  const DType result = IsFloat(image.dtype()) ? image.dtype() : DType::kF16;
  const Value x = b.Widen(b.Cast(image, result));
  const auto channels = [&](int input) {
    return b.Reshape(b.Cast(node.input(input), x.dtype()), {3});
  };
  const Value y =
      b.Mul(b.Sub(b.Mul(x, node.attrs().GetFloat("scale", 1)), channels(1)),
            channels(2));
  Shape padded = image.shape();
  padded.back() = 4;
  return b.Unslice(b.Cast(y, result), Ints(image.rank()), padded);
}

Values BatchNormalization(OpBuilder b, const Node& node) {
  Attributes attrs = node.attrs();
  attrs.Set("unbiased", 1)
      .Set("is_test", int64_t{attrs.GetInt(kOutputCountAttribute, 1) == 1});
  return b.EmitAll("onnx.BatchNormalization", node.inputs(), attrs);
}

// The other readers of the weight keep its old value, because it is a view of
// the weight that is assigned to.
Value CopyVarUpdate(OpBuilder b, const Node& node) {
  const Value weight = node.input(0);
  const Value value = node.input(1);
  if (!Require(b, weight.type() == value.type(), "a ", weight.type().ToString(),
               " cannot take a ", value.type().ToString())) {
    return {};
  }
  if (ImportContext* context = b.builder().context()) {
    context->Assign(b.Emit(op::kMark, weight), value);
  }
  return value;
}

// One mask of the given shape is broadcast over the input.
Value ShapedDropout(OpBuilder b, const Node& node) {
  const Value x = node.input();
  const Shape shape = node.attrs().GetInts("shape");
  const double ratio = node.attrs().GetFloat("ratio", 0.5);
  if (!Require(b, ratio >= 0 && ratio < 1,
               "the ratio must be at least 0 and below 1, not ", ratio) ||
      !Require(b, BroadcastShapes(x.shape(), shape) == x.shape(),
               "a mask of shape ", ShapeToString(shape), " must broadcast to ",
               ShapeToString(x.shape()))) {
    return {};
  }
  if (node.attrs().GetBool("is_test", true)) return x;
  Value draws = b.Emit(
      op::kRandom, b.RandomKey(),
      {{"stream", node.attrs().GetInt(kNodeIndexAttribute)}, {"shape", shape}});
  Value scaled = b.Cast(b.Mul(b.Widen(x), 1 / (1 - ratio)), x.dtype());
  return b.Select(b.GreaterEqual(draws, ratio), scaled, 0);
}

Values GroupNormalization(OpBuilder b, const Node& node) {
  const Value x = node.input();
  const int64_t groups = node.attrs().GetInt("num_groups");
  const int64_t items = x.dim(0);
  const int64_t channels = x.dim(1);
  if (!Require(b, x.rank() >= 2 && x.size() > 0,
               "the input must have items and channels, not the shape ",
               ShapeToString(x.shape())) ||
      !Require(b, groups > 0 && channels % groups == 0, "cannot divide ",
               channels, " channels into ", groups, " groups") ||
      !Require(b,
               node.input(1).shape() == Shape{channels} &&
                   node.input(2).shape() == Shape{channels},
               "the scale and the bias must have the shape [", channels, "]")) {
    return {};
  }
  const Attributes epsilon = {
      {"epsilon", node.attrs().GetFloat("epsilon", 1e-5F)}};
  const auto finish = [&](Value y, const Values& normal) -> Values {
    const auto statistic = [&](int index) {
      return b.Cast(b.Reshape(normal.Get(index), {items * groups}), x.dtype());
    };
    return {b.Cast(b.Reshape(y, x.shape()), x.dtype()), statistic(1),
            statistic(2)};
  };
  if (groups == 1 && x.rank() == 2) {
    const Values normal = b.EmitAll(
        op::kLayerNorm,
        {x, b.Cast(node.input(1), x.dtype()), b.Cast(node.input(2), x.dtype())},
        epsilon);
    return finish(normal.Get(0), normal);
  }

  const int64_t positions = x.size() / items / channels;
  const int64_t members = channels / groups;
  const auto regroup = [&](Value value, int64_t outer, int64_t inner) {
    if (!node.attrs().GetBool("strided")) return value;
    return b.Transpose(b.Reshape(value, {items, outer, inner, positions}),
                       {0, 2, 1, 3});
  };
  Value rows = b.Reshape(regroup(b.Widen(x), members, groups),
                         {items, groups, members * positions});
  const TensorType row = {rows.dtype(), {members * positions}};
  const Values normal = b.EmitAll(
      op::kLayerNorm, {rows, b.Full(row, 1), b.Full(row, 0)}, epsilon);
  Value y = b.Reshape(regroup(normal.Get(0), groups, members),
                      {items, channels, positions});
  const auto factor = [&](int input) {
    return b.Reshape(b.Cast(node.input(input), y.dtype()), {channels, 1});
  };
  return finish(b.Add(b.Mul(y, factor(1)), factor(2)), normal);
}

// The callee is written out in place, so that its nodes can be placed apart.
// Outlining makes a call of those that stay together.
Values Call(OpBuilder b, const Node& node) {
  const ModelGraph& callee = *node.attrs().GetGraph("callee");
  const size_t inputs = callee.RequiredInputs().size();
  const int64_t outputs = node.attrs().GetInt(kOutputCountAttribute, 1);
  ImportContext* context = b.builder().context();
  if (!Require(b, context != nullptr, "subgraphs need a model") ||
      !Require(b, inputs == node.inputs().size(), "the number of inputs (",
               node.input_count(), ") does not match that of the callee (",
               inputs, ")") ||
      !Require(b, std::ssize(callee.outputs) == outputs,
               "the number of outputs (", outputs,
               ") does not match that of the callee (", callee.outputs.size(),
               ")") ||
      !Require(b, std::ranges::count(node.inputs(), Value()) == 0,
               "an input is missing")) {
    return {};
  }
  const Origin outer = b.builder().origin();
  Origin noted = outer;
  if (!noted.notes.Has(op::kCallNote)) {
    noted.notes.Set(op::kCallNote, outer.tensor);
  }
  b.builder().set_origin(std::move(noted));
  Values results = context->Inline(b.builder(), callee, node.inputs());
  b.builder().set_origin(outer);
  return results;
}

// The weights are [gate, input and then hidden, hidden], with the gates in the
// order forget, input, candidate, output. The initial state is h and then c.
Values Lstm(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const Value weights = node.input(1);
  const int64_t items = x.dim(1);
  const int64_t features = x.dim(2);
  const int64_t hidden = weights.dim(2);
  const auto fits = [&](int input, std::string_view what, const Shape& shape) {
    const Value given = node.input(input);
    return !given || Require(b, given.shape() == shape, what,
                             " must have the shape ", ShapeToString(shape),
                             ", not ", ShapeToString(given.shape()));
  };
  if (!Require(b, x.rank() == 3 && weights.rank() == 3,
               "the input and the weights must have three axes") ||
      !fits(1, "the weights", {4, features + hidden, hidden}) ||
      !fits(2, "the biases", {4, hidden}) ||
      !fits(3, "the initial state", {2, items, hidden})) {
    return {};
  }
  const Value onnx_gates = b.IntVector({1, 3, 0, 2});
  const Value matrix =
      b.Reshape(b.Transpose(b.Gather(weights, onnx_gates, 0), {0, 2, 1}),
                {1, 4 * hidden, features + hidden});
  Value bias = node.input(2);
  if (bias) {
    bias = b.Unslice(b.Reshape(b.Gather(bias, onnx_gates, 0), {1, 4 * hidden}),
                     {0, 0}, {1, 8 * hidden});
  }
  const auto state = [&](int64_t index) {
    return node.input(3) ? b.SliceAxis(node.input(3), 0, index, 1) : Value();
  };
  const Values outputs =
      b.EmitAll("onnx.LSTM", {x, b.SliceAxis(matrix, 2, 0, features),
                              b.SliceAxis(matrix, 2, features, hidden), bias,
                              node.input(4), state(0), state(1)});
  return {node.attrs().GetBool("output_full_sequence", true)
              ? b.Reshape(outputs.Get(0), {x.dim(0), items, hidden})
              : b.Reshape(outputs.Get(1), {items, hidden}),
          b.Reshape(outputs.Get(2), {items, hidden})};
}

Value First(OpBuilder /*b*/, const Node& node) { return node.input(0); }

absl::StatusOr<Types> InferFirst(const Node& node) {
  return Types{node.input(0).type()};
}

Values ZeroSlopeGradient(OpBuilder b, const Node& node,
                         const Cotangents& /*c*/) {
  return {Value(), b.ZerosLike(node.input(1))};
}

Value ZeroSlope(OpBuilder b, const Node& node) {
  const Value y = node.input(0);
  return IsFloat(y.dtype()) ? b.Emit(op::kZeroSlope, node.inputs()) : y;
}

// Zeros, also where any values would do.
Value Init(OpBuilder b, const Node& node) {
  const int64_t code = node.attrs().GetInt("data_type");
  const std::optional<DType> dtype = DTypeFromOnnx(code);
  if (!dtype) return b.Fail("the element type ", code, " is not supported");
  return b.Full({*dtype, node.attrs().GetInts("shape")}, 0);
}

}  // namespace

void AddFormulas(Registry& registry) {
  const auto alias = [&](std::string_view type, int inputs, op::Key key,
                         const Attributes& attrs = {}) {
    AddMacro(registry, type, {inputs}, "", [=](OpBuilder b, const Node& node) {
      return b.Emit(key, node.inputs(), attrs);
    });
  };
  alias("Atan2", 2, op::kAtan2);
  alias("BitwiseAnd", 2, op::kAnd);
  alias("BitwiseNot", 1, op::kNot);
  alias("BitwiseOr", 2, op::kOr);
  alias("BitwiseXor", 2, op::kXor);
  alias("Detach", 1, op::kStopGradient);
  alias("Expm1", 1, op::kExpm1);
  alias("Fmod", 2, op::kRem);
  alias("Gelu", 1, op::kGelu, {{"tanh", 1}});
  alias("GeluErf", 1, op::kGelu);
  alias("Log1p", 1, op::kLog1p);
  alias("NearbyInt", 1, op::kRound);
  alias("Nop", 1, op::kMark);
  alias("Round", 1, op::kRound);
  alias("Swish", 1, "onnx.Swish");
  AddMacro(registry, "Remainder", {2}, "", [](OpBuilder b, const Node& node) {
    Value divisor = node.input(1);
    Value rest = b.Rem(node.input(0), divisor);
    Value opposed = b.Less(b.Mul(b.Sign(rest), b.Sign(divisor)), 0);
    return b.Select(opposed, b.Add(rest, divisor), rest);
  });
  AddMacro(registry, "BitwiseXnor", {2}, "", BitwiseXnor);
  AddMacro(registry, "Bucketize", {2}, "right:int?", Bucketize);
  AddMacro(registry, "Call", {0, kVariadic}, "callee:graph", Call);
  registry.AddOp({.key = "ai.graphcore.GroupNormalization",
                  .inputs = {3},
                  .attributes = "epsilon:float? num_groups:int strided:int?",
                  .decompose = GroupNormalization,
                  .normalizes = true});
  AddMacro(registry, "Init", {0},
           "batch_axis:int? data_type:int init_type:int? shape:ints", Init);
  AddMacro(registry, "LSTM", {2, 5}, "output_full_sequence:int?", Lstm);
  AddMacro(registry, "IncrementMod", {1}, "increment:float modulus:float",
           IncrementMod);
  AddMacro(registry, "NormalizeImage", {3}, "scale:float?", NormalizeImage);
  registry.AddOp({.key = "ai.graphcore.BatchNormalization",
                  .inputs = {5},
                  .attributes = "epsilon:float? momentum:float? stores:int?",
                  .decompose = BatchNormalization,
                  .roles = std::vector{InputRole::kData, InputRole::kScale,
                                       InputRole::kBias, InputRole::kStatistic,
                                       InputRole::kStatistic},
                  .normalizes = true});
  registry.AddOp(
      {.key = "ai.graphcore.CopyVarUpdate",
       .inputs = {2},
       .decompose = CopyVarUpdate,
       .roles = std::vector{InputRole::kStatistic, InputRole::kData}});
  AddMacro(registry, "PrintTensor", {1},
           "closeBracket:string? digits:int? edgeItems:int? floatFormat:int? "
           "maxLineWidth:int? openBracket:string? print_gradient:int? "
           "separator:string? summariseThreshold:int? title:string?",
           First);
  AddMacro(registry, "TensorRemap", {1}, "remap_type:int?", First);
  registry.AddOp({.key = std::string(op::kZeroSlope),
                  .inputs = {2},
                  .infer = InferFirst,
                  .decompose = First,
                  .gradient = ZeroSlopeGradient});
  AddMacro(registry, "ZeroSlope", {2}, "", ZeroSlope);
  AddMacro(registry, "Scale", {1}, "scale:float", Scale);
  AddMacro(registry, "ScaledAdd", {2, 4}, "scale0:float? scale1:float?",
           ScaledAdd);
  AddMacro(registry, "ShapedDropout", {1},
           "is_test:int? ratio:float? shape:ints", ShapedDropout);
}

}  // namespace benday::graphcore
