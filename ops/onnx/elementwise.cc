// Arithmetic, logic and activations.

#include <algorithm>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "ops/onnx/casts.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

constexpr char kOldBroadcast[] = "axis:int? broadcast:int?";

// Before opset 7, `axis` says where the second operand lines up with the first.
Value SecondOperand(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  Value y = node.input(1);
  if (!node.attrs().GetBool("broadcast") || !node.attrs().Has("axis") ||
      y.size() == 1) {
    return y;
  }
  const int64_t axis = AxisOf(b, node, 0);
  const int64_t after = x.rank() - axis - y.rank();
  if (after < 0) {
    return b.Fail("cannot broadcast ", ShapeToString(y.shape()), " to ",
                  ShapeToString(x.shape()), " from axis ", axis);
  }
  return b.Reshape(y, Join({y.shape(), Shape(after, 1)}));
}

OnnxOp Unary(std::string_view type, op::Key key) {
  return {type, {1}, "", [key](OpBuilder b, const Node& node) {
            return b.Unary(key, node.input());
          }};
}

OnnxOp Binary(std::string_view type, op::Key key, const char* attributes = "") {
  return {type, {2}, attributes, [key](OpBuilder b, const Node& node) {
            return b.Binary(key, node.input(), SecondOperand(b, node));
          }};
}

OnnxOp Swapped(std::string_view type, op::Key key,
               const char* attributes = "") {
  return {type, {2}, attributes, [key](OpBuilder b, const Node& node) {
            return b.Binary(key, SecondOperand(b, node), node.input());
          }};
}

Value Fold(OpBuilder b, op::Key key, const Values& operands) {
  Value result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    result = b.Binary(key, result, operands[i]);
  }
  return result;
}

OnnxOp Variadic(std::string_view type, op::Key key) {
  return {type, {1, kVariadic}, "", [key](OpBuilder b, const Node& node) {
            return Fold(b, key, node.inputs());
          }};
}

// A formula of several steps, computed in at least f32 and rounded once.
using Formula = Value (*)(OpBuilder, Value, const Attributes&);
OnnxOp OnFloats(std::string_view type, Formula formula,
                const char* attributes = "") {
  return {type, {1}, attributes, [formula](OpBuilder b, const Node& node) {
            Value x = node.input();
            RequireFloat(b, x, "the input");
            return b.Cast(formula(b, b.Widen(x), node.attrs()), x.dtype());
          }};
}

// sqrt(1 - x * x), without its cancellation near 1.
Value OtherLeg(OpBuilder b, Value x) {
  return b.Sqrt(b.Mul(b.Sub(1, x), b.Add(1, x)));
}

Value Asin(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Binary(op::kAtan2, x, OtherLeg(b, x));
}

Value Acos(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Binary(op::kAtan2, OtherLeg(b, x), x);
}

Value Atan(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Binary(op::kAtan2, x, 1);
}

Value Tan(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Div(b.Sin(x), b.Cos(x));
}

Value Sinh(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Mul(b.Sub(b.Expm1(x), b.Expm1(b.Neg(x))), 0.5);
}

Value Cosh(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Mul(b.Add(b.Exp(x), b.Exp(b.Neg(x))), 0.5);
}

// Where a formula has two ranges, each sees only arguments from its own, or
// else an overflow in the unused one would make the gradient NaN.
Value Asinh(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  constexpr double kOneIsNegligible = 1e9;
  Value negative = b.Less(x, 0);
  Value magnitude = b.Select(negative, b.Neg(x), x);
  Value large = b.Greater(magnitude, kOneIsNegligible);
  Value far = b.Add(b.Log(b.Select(large, magnitude, 1)), std::numbers::ln2);
  Value small = b.Select(large, 0, magnitude);
  Value square = b.Square(small);
  Value near =
      b.Log1p(b.Add(small, b.Div(square, b.Add(1, b.Sqrt(b.Add(1, square))))));
  Value y = b.Select(large, far, near);
  return b.Select(negative, b.Neg(y), y);
}

Value Acosh(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  Value excess = b.Sub(x, 1);
  return b.Log1p(b.Add(excess, b.Mul(b.Sqrt(excess), b.Sqrt(b.Add(x, 1)))));
}

Value Atanh(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Mul(b.Sub(b.Log1p(x), b.Log1p(b.Neg(x))), 0.5);
}

Value Ceil(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Neg(b.Floor(b.Neg(x)));
}

Value Reciprocal(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Div(1, x);
}

// x where it is positive, and alpha * (exp(x / width) - 1) elsewhere.
Value ExponentialTail(OpBuilder b, Value x, double alpha, double width) {
  Value positive = b.Greater(x, 0);
  Value tail = b.Select(positive, 0, x);
  if (width != 1) tail = b.Div(tail, width);
  return b.Select(positive, x, b.Mul(b.Expm1(tail), alpha));
}

Value Elu(OpBuilder b, Value x, const Attributes& attrs) {
  return ExponentialTail(b, x, attrs.GetFloat("alpha", 1), 1);
}

Value Celu(OpBuilder b, Value x, const Attributes& attrs) {
  const double alpha = attrs.GetFloat("alpha", 1);
  return ExponentialTail(b, x, alpha, alpha);
}

Value Selu(OpBuilder b, Value x, const Attributes& attrs) {
  return b.Mul(ExponentialTail(b, x, attrs.GetFloat("alpha", 1.67326324F), 1),
               attrs.GetFloat("gamma", 1.05070099F));
}

Value LeakyRelu(OpBuilder b, Value x, const Attributes& attrs) {
  return b.Select(b.Greater(x, 0), x, b.Mul(x, attrs.GetFloat("alpha", 0.01F)));
}

Value ThresholdedRelu(OpBuilder b, Value x, const Attributes& attrs) {
  return b.Select(b.Greater(x, attrs.GetFloat("alpha", 1)), x, 0);
}

Value HardSigmoid(OpBuilder b, Value x, const Attributes& attrs) {
  Value line = b.Add(b.Mul(x, attrs.GetFloat("alpha", 0.2F)),
                     attrs.GetFloat("beta", 0.5));
  return Clamp(b, line, 0, 1);
}

Value HardSwish(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Mul(x, HardSigmoid(b, x, {{"alpha", 1.0 / 6}}));
}

Value SoftplusFormula(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return Softplus(b, x);
}

Value Softsign(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Div(x, b.Add(b.Abs(x), 1));
}

Value Mish(OpBuilder b, Value x, const Attributes& /*attrs*/) {
  return b.Mul(x, b.Tanh(Softplus(b, x)));
}

Value Swish(OpBuilder b, Value x, const Attributes& attrs) {
  const double alpha = attrs.GetFloat("alpha", 1);
  return b.Mul(x, b.Sigmoid(alpha == 1 ? x : b.Mul(x, alpha)));
}

Value Erf(OpBuilder b, const Node& node) {
  Value x = node.input();
  return IsFloat(x.dtype()) ? b.Erf(x) : b.Cast(b.Erf(AsReal(b, x)), x.dtype());
}

Value Shrink(OpBuilder b, const Node& node) {
  Value x = AsReal(b, node.input());
  const double bias = node.attrs().GetFloat("bias");
  const double threshold = node.attrs().GetFloat("lambd", 0.5);
  Value above = b.Select(b.Greater(x, threshold), b.Sub(x, bias), 0);
  return b.Cast(b.Select(b.Less(x, -threshold), b.Add(x, bias), above),
                node.input().dtype());
}

Value Equal(OpBuilder b, const Node& node) {
  const Value x = node.input();
  const Value y = SecondOperand(b, node);
  if (x.dtype() != DType::kString) return b.Equal(x, y);
  return b.Emit("strings.equal", {x, y});
}

Value Relu(OpBuilder b, const Node& node) {
  Value x = node.input();
  return IsFloat(x.dtype()) ? b.Unary(op::kRelu, x) : b.Max(x, 0);
}

Value PRelu(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  Value slope = node.input(1);
  // Before opset 7, a vector of slopes has one for each channel.
  if (Opset(node) < 7 && slope.rank() == 1 && x.rank() > 2) {
    slope = Along(b, slope, 1, x.rank());
  }
  return b.Select(b.Greater(x, 0), x, b.Mul(x, slope));
}

Value Gelu(OpBuilder b, const Node& node) {
  Attributes attrs;
  if (Choice(b, node, "approximate", {"none", "tanh"}) == "tanh") {
    attrs.Set("tanh", 1);
  }
  return b.Emit(op::kGelu, {node.input()}, attrs);
}

Value Clip(OpBuilder b, const Node& node) {
  const auto bound = [&](int input, std::string_view name) -> Operand {
    Value value = InputOr(b, node, input, name);
    if (node.attrs().Has(name)) return node.attrs().GetFloat(name);
    Require(b, value.size() == 1, name, " must be a scalar");
    if (value && node.attrs().GetBool(kPopartAttribute)) {
      value = b.Cast(value, node.input().dtype());
    }
    return value ? b.Reshape(value, {}) : value;
  };
  const Operand low = bound(1, "min");
  return Clamp(b, node.input(), low, bound(2, "max"));
}

Value Mul(OpBuilder b, const Node& node) {
  const Value x = node.input();
  const Value y = SecondOperand(b, node);
  const auto scales = [](Value factor, Value halves) {
    return factor.dtype() == DType::kF32 && factor.size() == 1 &&
           halves.dtype() == DType::kF16;
  };
  if (node.attrs().GetBool(kPopartAttribute) &&
      (scales(x, y) || scales(y, x))) {
    return b.Cast(b.Mul(b.Widen(x), b.Widen(y)), DType::kF16);
  }
  return b.Mul(x, y);
}

Value Pow(OpBuilder b, const Node& node) {
  Value base = node.input();
  Value exponent = SecondOperand(b, node);
  if (base.dtype() == exponent.dtype()) return b.Pow(base, exponent);
  const bool real = IsFloat(base.dtype()) || IsFloat(exponent.dtype());
  Value wide = real ? AsReal(b, base) : b.Cast(base, DType::kI64);
  return b.Cast(b.Pow(wide, b.Cast(exponent, wide.dtype())), base.dtype());
}

Value Mod(OpBuilder b, const Node& node) {
  return node.attrs().GetBool("fmod")
             ? b.Rem(node.input(0), node.input(1))
             : FloorMod(b, node.input(0), node.input(1));
}

Value Mean(OpBuilder b, const Node& node) {
  Values wide = node.inputs();
  for (Value& x : wide) x = b.Widen(x);
  return b.Cast(b.Div(Fold(b, op::kAdd, wide), node.input_count()),
                node.input().dtype());
}

Value BitShift(OpBuilder b, const Node& node) {
  const bool left = Choice(b, node, "direction", {"LEFT", "RIGHT"}) == "LEFT";
  return b.Binary(left ? op::kShiftLeft : op::kShiftRight, node.input(0),
                  node.input(1));
}

// The input of a test for special values, which 8-bit floats have too.
Value Tested(OpBuilder b, const Node& node) {
  Value x = node.input();
  if (IsFloat8(x.dtype())) x = b.Cast(x, DType::kF32);
  RequireFloat(b, x, "the input");
  return x;
}

Value IsNaN(OpBuilder b, const Node& node) { return IsNan(b, Tested(b, node)); }

Value IsInf(OpBuilder b, const Node& node) {
  Value x = Tested(b, node);
  const auto detect = [&](std::string_view flag, double infinity) {
    return node.attrs().GetBool(flag, true)
               ? b.Equal(x, infinity)
               : b.Full({DType::kBool, x.shape()}, 0);
  };
  Value negative = detect("detect_negative", -kInfinity);
  return b.Or(negative, detect("detect_positive", kInfinity));
}

Value Where(OpBuilder b, const Node& node) {
  return b.Select(node.input(0), node.input(1), node.input(2));
}

}  // namespace

OnnxOps ElementwiseOps() {
  return {
      Unary("Abs", op::kAbs),
      Unary("BitwiseNot", op::kNot),
      Unary("Cos", op::kCos),
      Unary("Exp", op::kExp),
      Unary("Floor", op::kFloor),
      Unary("Log", op::kLog),
      Unary("Neg", op::kNeg),
      Unary("Not", op::kNot),
      Unary("Round", op::kRound),
      Unary("Sigmoid", op::kSigmoid),
      Unary("Sign", op::kSign),
      Unary("Sin", op::kSin),
      Unary("Sqrt", op::kSqrt),
      Unary("Tanh", op::kTanh),
      Binary("Add", op::kAdd, kOldBroadcast),
      Binary("And", op::kAnd, kOldBroadcast),
      Binary("BitwiseAnd", op::kAnd),
      Binary("BitwiseOr", op::kOr),
      Binary("BitwiseXor", op::kXor),
      Binary("Div", op::kDiv, kOldBroadcast),
      {"Equal", {2}, kOldBroadcast, Equal},
      Binary("Less", op::kLess, kOldBroadcast),
      Binary("LessOrEqual", op::kLessEqual),
      {"Mul", {2}, "axis:int? broadcast:int? popart:int?", Mul},
      Binary("Or", op::kOr, kOldBroadcast),
      Binary("Sub", op::kSub, kOldBroadcast),
      Binary("Xor", op::kXor, kOldBroadcast),
      Swapped("Greater", op::kLess, kOldBroadcast),
      Swapped("GreaterOrEqual", op::kLessEqual),
      Variadic("Max", op::kMax),
      Variadic("Min", op::kMin),
      Variadic("Sum", op::kAdd),
      OnFloats("Acos", Acos),
      OnFloats("Acosh", Acosh),
      OnFloats("Asin", Asin),
      OnFloats("Asinh", Asinh),
      OnFloats("Atan", Atan),
      OnFloats("Atanh", Atanh),
      OnFloats("Ceil", Ceil),
      OnFloats("Celu", Celu, "alpha:float?"),
      OnFloats("Cosh", Cosh),
      OnFloats("Elu", Elu, "alpha:float?"),
      OnFloats("HardSigmoid", HardSigmoid, "alpha:float? beta:float?"),
      OnFloats("HardSwish", HardSwish),
      OnFloats("LeakyRelu", LeakyRelu, "alpha:float?"),
      OnFloats("Mish", Mish),
      OnFloats("Reciprocal", Reciprocal),
      OnFloats("Selu", Selu, "alpha:float? gamma:float?"),
      OnFloats("Sinh", Sinh),
      OnFloats("Softplus", SoftplusFormula),
      OnFloats("Softsign", Softsign),
      OnFloats("Swish", Swish, "alpha:float?"),
      OnFloats("Tan", Tan),
      OnFloats("ThresholdedRelu", ThresholdedRelu, "alpha:float?"),
      {"BitShift", {2}, "direction:string", BitShift},
      {"Clip", {1, 3}, "min:float? max:float? popart:int?", Clip},
      {"Erf", {1}, "", Erf},
      {"Gelu", {1}, "approximate:string?", Gelu},
      {"IsInf", {1}, "detect_negative:int? detect_positive:int?", IsInf},
      {"IsNaN", {1}, "", IsNaN},
      {"Mean", {1, kVariadic}, "", Mean},
      {"Mod", {2}, "fmod:int?", Mod},
      {"Pow", {2}, kOldBroadcast, Pow},
      {"PRelu", {2}, "", PRelu},
      {"Relu", {1}, "", Relu},
      {"Shrink", {1}, "bias:float? lambd:float?", Shrink},
      {"Where", {3}, "", Where},
  };
}

}  // namespace benday::onnx_ops
