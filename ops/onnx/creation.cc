// Ops that make a tensor: constants, ranges, windows and random values.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <numbers>
#include <string>
#include <string_view>
#include <vector>

#include "ops/onnx/casts.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Value Constant(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  const auto is_value = [](const auto& entry) {
    return entry.first.starts_with("value");
  };
  Require(b, std::ranges::count_if(attrs, is_value) == 1,
          "needs exactly one value");
  if (const Tensor* value = attrs.GetTensor("value")) return b.Constant(*value);
  if (attrs.Has("value_int")) return b.IntScalar(attrs.GetInt("value_int"));
  if (attrs.Has("value_ints")) return b.IntVector(attrs.GetInts("value_ints"));
  if (attrs.Has("value_float")) {
    return b.Scalar(DType::kF32, attrs.GetFloat("value_float"));
  }
  if (attrs.Has("value_floats")) {
    return FloatVector(b, attrs.GetFloats("value_floats"), DType::kF32);
  }
  if (attrs.Has("value_string")) {
    return b.Constant(Tensor::OfStrings({}, {attrs.GetString("value_string")}));
  }
  const std::vector<std::string> texts = attrs.GetStrings("value_strings");
  return b.Constant(Tensor::OfStrings({std::ssize(texts)}, texts));
}

Value ConstantOfShape(OpBuilder b, const Node& node) {
  const Shape shape = IntsFrom(b, node, 0, "the shape");
  const Tensor* value = node.attrs().GetTensor("value");
  if (value == nullptr) return b.Full({DType::kF32, shape}, 0);
  if (value->size() != 1) return b.Fail("the value must have one element");
  return b.Broadcast(b.Constant(value->Reshaped({})), shape);
}

Value ShapeOf(OpBuilder b, const Node& node) {
  Value x = node.input();
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const int64_t axis = node.attrs().GetInt(name, fallback);
    return axis < 0 ? axis + x.rank() : axis;
  };
  return b.IntVector(Dims(x, bound("start", 0), bound("end", x.rank())));
}

Value Size(OpBuilder b, const Node& node) {
  return b.IntScalar(node.input().size());
}

// Half types are computed as f32, or as f64 if `stash_type` asks for it.
Value Range(OpBuilder b, const Node& node) {
  const DType dtype = node.input().dtype();
  // Unlike double, it holds every int64 exactly.
  using Exact = long double;  // NOLINT(google-runtime-float)
  const auto number = [&](int input) -> Exact {
    constexpr std::string_view kWhat = "each bound and step of a range";
    if (IsFloat(dtype)) return KnownFloat(b, node.input(input), kWhat);
    return KnownInt(b, node.input(input), kWhat);
  };
  const Exact start = number(0);
  const Exact span = number(1) - start;
  const Exact delta = number(2);
  const double steps = std::ceil(static_cast<double>(span / delta));
  if (!Require(b, delta != 0, "the step must not be zero") ||
      !Require(b, steps < 0x1p62, "the range is endless")) {
    return {};
  }
  Value counter = b.Iota(static_cast<int64_t>(std::max(steps, 0.0)));
  if (!IsFloat(dtype)) {
    return b.Cast(
        b.Add(b.Mul(counter, b.IntScalar(static_cast<int64_t>(delta))),
              b.IntScalar(static_cast<int64_t>(start))),
        dtype);
  }
  const DType wide = dtype == DType::kF64
                         ? dtype
                         : TypeAttribute(b, node, "stash_type", DType::kF32);
  return b.Cast(b.Add(b.Mul(b.Cast(counter, wide), static_cast<double>(delta)),
                      static_cast<double>(start)),
                dtype);
}

Value EyeLike(OpBuilder b, const Node& node) {
  Value x = node.input();
  if (!RequireRank(b, x, 2, 2, "the input")) return {};
  Value offsets = b.Sub(b.Iota(x.dim(1)), Along(b, b.Iota(x.dim(0)), 0, 2));
  return b.Cast(b.Equal(offsets, b.IntScalar(node.attrs().GetInt("k"))),
                TypeAttribute(b, node, "dtype", x.dtype()));
}

// An index that is out of range gives a row of `off` values.
Value OneHot(OpBuilder b, const Node& node) {
  Value indices = b.Cast(node.input(0), DType::kI64);
  const int64_t depth = KnownInt(b, node.input(1), "the depth");
  Value values = node.input(2);
  const int rank = indices.rank() + 1;
  const int64_t axis = Axis(b, node.attrs().GetInt("axis", -1), rank);
  if (!RequireShape(b, values, {2}, "the off and on values")) return {};
  if (Opset(node) >= 11) {
    indices = b.Select(b.Less(indices, 0), b.Add(indices, b.IntScalar(depth)),
                       indices);
  }
  indices = b.Reshape(indices,
                      Join({Dims(indices, 0, axis), {1}, Dims(indices, axis)}));
  return b.Select(b.Equal(indices, Along(b, b.Iota(depth), axis, rank)),
                  b.SliceAxis(values, 0, 1, 1), b.SliceAxis(values, 0, 0, 1));
}

// a0 - a1 cos(t) + a2 cos(2t), as t makes one turn.
OnnxOp CosineWindow(std::string_view type, double a0, double a1, double a2) {
  const auto rule = [=](OpBuilder b, const Node& node) {
    const int64_t size = KnownInt(b, node.input(), "the size");
    const double period = static_cast<double>(size) -
                          (node.attrs().GetBool("periodic", true) ? 0 : 1);
    Value angle = b.Mul(b.Cast(b.Iota(size), DType::kF64), kTurn / period);
    Value window = b.Add(b.Sub(a0, b.Mul(b.Cos(angle), a1)),
                         b.Mul(b.Cos(b.Mul(angle, 2)), a2));
    return b.Cast(window,
                  TypeAttribute(b, node, "output_datatype", DType::kF32));
  };
  return {type, {1}, "periodic:int? output_datatype:int?", rule};
}

// Triangles whose corners are spectrogram bins, evenly spaced in mels.
Value MelWeightMatrix(OpBuilder b, const Node& node) {
  const int64_t bands = KnownInt(b, node.input(0), "num_mel_bins");
  const int64_t length = KnownInt(b, node.input(1), "dft_length");
  const double rate = KnownFloat(b, node.input(2), "sample_rate");
  const auto mels = [&](int input) {
    return std::log10(1 + (KnownFloat(b, node.input(input), "an edge") / 700));
  };
  const double low = mels(3);
  const double high = mels(4);
  if (!RequireExtent(b, bands, 0, "num_mel_bins") ||
      !RequireExtent(b, length, 0, "dft_length")) {
    return {};
  }
  std::vector<double> corners(bands + 2);
  const double spacing = (high - low) / static_cast<double>(bands + 2);
  for (int i = 0; i < std::ssize(corners); ++i) {
    const double hertz = 700 * (std::pow(10, low + (i * spacing)) - 1);
    corners[i] = std::floor(static_cast<double>(length + 1) * hertz / rate);
  }
  Value all = FloatVector(b, corners, DType::kF64);
  Value peak = b.SliceAxis(all, 0, 1, bands);
  Value bins = Along(b, b.Cast(b.Iota((length / 2) + 1), DType::kF64), 0, 2);
  const auto flank = [&](Value foot) {
    Value height = b.Div(b.Sub(bins, foot), b.Sub(peak, foot));
    return b.Select(b.Equal(peak, foot), 0, b.Max(height, 0));
  };
  Value rising = flank(b.SliceAxis(all, 0, 0, bands));
  Value falling = flank(b.SliceAxis(all, 0, 2, bands));
  Value weights = b.Select(b.Equal(bins, peak), 1,
                           b.Select(b.Less(bins, peak), rising, falling));
  return b.Cast(weights,
                TypeAttribute(b, node, "output_datatype", DType::kF32));
}

// A node's own seed selects other values, which still change with each step.
Value KeyOf(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  if (!attrs.Has("seed")) return b.RandomKey();
  const double seed =
      attrs.GetFloat("seed", static_cast<double>(attrs.GetInt("seed")));
  return b.Binary(op::kXor, b.RandomKey(),
                  b.IntScalar(std::bit_cast<int64_t>(seed)));
}

int64_t StreamOf(const Node& node) {
  return node.attrs().GetInt(kNodeIndexAttribute);
}

Value Uniform(OpBuilder b, const Node& node, const Shape& shape) {
  return b.Emit(op::kRandom, {KeyOf(b, node)},
                {{"stream", StreamOf(node)}, {"shape", shape}});
}

// From the attributes, or else like the input.
TensorType RandomType(OpBuilder b, const Node& node) {
  Value like = node.input();
  const DType dtype = TypeAttribute(b, node, "dtype", like.dtype());
  Require(b, IsFloat(dtype), "dtype must be floating-point, not ",
          LongDTypeName(dtype));
  return {dtype, node.attrs().GetInts("shape", like.shape())};
}

Value RandomUniform(OpBuilder b, const Node& node) {
  const TensorType type = RandomType(b, node);
  const double low = node.attrs().GetFloat("low");
  const double high = node.attrs().GetFloat("high", 1);
  return b.Cast(b.Add(b.Mul(Uniform(b, node, type.shape), high - low), low),
                type.dtype);
}

// By the Box-Muller transform.
Value RandomNormal(OpBuilder b, const Node& node) {
  const TensorType type = RandomType(b, node);
  Value pairs = Uniform(b, node, Join({{2}, type.shape}));
  Value radius = b.Sqrt(b.Mul(b.Log1p(b.Neg(b.SliceAxis(pairs, 0, 0, 1))), -2));
  Value normal =
      b.Mul(radius, b.Cos(b.Mul(b.SliceAxis(pairs, 0, 1, 1), kTurn)));
  Value y = b.Add(b.Mul(normal, node.attrs().GetFloat("scale", 1)),
                  node.attrs().GetFloat("mean"));
  return b.Cast(b.Reshape(y, type.shape), type.dtype);
}

Value Bernoulli(OpBuilder b, const Node& node) {
  Value chance = node.input();
  RequireFloat(b, chance, "the probabilities");
  return b.Cast(
      b.Less(Uniform(b, node, chance.shape()), b.Cast(chance, DType::kF32)),
      TypeAttribute(b, node, "dtype", chance.dtype()));
}

// Counts the classes whose cumulative probability a uniform draw has passed.
Value Multinomial(OpBuilder b, const Node& node) {
  Value logits = node.input();
  if (!RequireRank(b, logits, 2, 2, "the input")) return {};
  const int64_t rows = logits.dim(0);
  const int64_t classes = logits.dim(1);
  Value chances = b.Unary(op::kSoftmax, b.Cast(logits, DType::kF32));
  Value bounds =
      b.Reshape(Accumulate(b, op::kAdd, chances, 1), {rows, 1, classes});
  Value draws =
      b.Mul(Uniform(b, node, {rows, node.attrs().GetInt("sample_size", 1), 1}),
            b.SliceAxis(bounds, 2, classes - 1, 1));
  Value passed = b.LessEqual(b.SliceAxis(bounds, 2, 0, classes - 1), draws);
  return b.Cast(DropAxes(b, b.ReduceSum(b.Cast(passed, DType::kI64), {2}), {2}),
                TypeAttribute(b, node, "dtype", DType::kI32));
}

// Opsets 7 to 11 cannot say that a node trains, so there it does nothing.
Values Dropout(OpBuilder b, const Node& node) {
  Value x = node.input();
  const DType mask_type = Opset(node) < 10 ? x.dtype() : DType::kBool;
  const bool training =
      InputOr(b, node, 2, "is_test")
          ? KnownInt(b, node.input(2), "training_mode") != 0
          : !node.attrs().GetBool("is_test", Opset(node) >= 7);
  double ratio = 0;
  if (training) {
    ratio = InputOr(b, node, 1, "ratio")
                ? KnownFloat(b, node.input(1), "the ratio")
                : node.attrs().GetFloat("ratio", 0.5);
  }
  if (!Require(b, ratio >= 0 && ratio < 1,
               "the ratio must be at least 0 and below 1, not ", ratio)) {
    return {};
  }
  if (ratio == 0) return {x, b.Full({mask_type, x.shape()}, 1)};
  Value real = IsFloat8(x.dtype()) ? b.Cast(x, DType::kF32) : x;
  Value y = b.Emit(op::kDropout, {real, KeyOf(b, node)},
                   {{"ratio", ratio}, {"stream", StreamOf(node)}});
  y = Convert(b, node, y, x.dtype());
  if (OutputCount(node) < 2) return y;
  Value kept = b.GreaterEqual(Uniform(b, node, x.shape()), ratio);
  return {y, b.Cast(kept, mask_type)};
}

}  // namespace

OnnxOps CreationOps() {
  return {
      {"Bernoulli", {1}, "dtype:int? seed:float?", Bernoulli},
      {"Constant",
       {0},
       "value:tensor? value_float:float? value_floats:floats? value_int:int? "
       "value_ints:ints? value_string:string? value_strings:strings?",
       Constant},
      {"ConstantOfShape", {1}, "value:tensor?", ConstantOfShape},
      {"Dropout", {1, 3}, "is_test:int? ratio:float? seed:int?", Dropout},
      {"EyeLike", {1}, "dtype:int? k:int?", EyeLike},
      {"MelWeightMatrix", {5}, "output_datatype:int?", MelWeightMatrix},
      {"Multinomial",
       {1},
       "dtype:int? sample_size:int? seed:float?",
       Multinomial},
      {"OneHot", {3}, "axis:int?", OneHot},
      {"RandomNormal",
       {0},
       "shape:ints dtype:int? mean:float? scale:float? seed:float?",
       RandomNormal},
      {"RandomNormalLike",
       {1},
       "dtype:int? mean:float? scale:float? seed:float?",
       RandomNormal},
      {"RandomUniform",
       {0},
       "shape:ints dtype:int? high:float? low:float? seed:float?",
       RandomUniform},
      {"RandomUniformLike",
       {1},
       "dtype:int? high:float? low:float? seed:float?",
       RandomUniform},
      {"Range", {3}, "stash_type:int?", Range},
      {"Shape", {1}, "start:int? end:int?", ShapeOf},
      {"Size", {1}, "", Size},
      CosineWindow("BlackmanWindow", 0.42, 0.5, 0.08),
      CosineWindow("HammingWindow", 25.0 / 46, 21.0 / 46, 0),
      CosineWindow("HannWindow", 0.5, 0.5, 0),
  };
}

}  // namespace benday::onnx_ops
