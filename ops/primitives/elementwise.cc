// Primitives that work on each element alone.

#include <numbers>
#include <optional>
#include <string>

#include "ops/op_builder.h"
#include "ops/primitives/families.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

// The element types that an op takes.
struct Domain {
  const char* name;
  bool (*contains)(DType);
};

constexpr Domain kAnything = {"", [](DType) { return true; }};
constexpr Domain kNumbers = {"numbers",
                             [](DType type) { return type != DType::kBool; }};
constexpr Domain kFloats = {"floats", IsFloat};
constexpr Domain kBits = {"integers or bool",
                          [](DType type) { return !IsFloat(type); }};
constexpr Domain kUnsigned = {"unsigned integers", IsUnsigned};

// The calculus of y = f(x) or y = f(x, z).
struct Point {
  OpBuilder b;
  Value x, z, y, dy;
};
using Derivative = Values (*)(const Point&);

Values Flat(const Point& /*p*/) { return {}; }

// Reusing y avoids z * z, which overflows early in f16.
Values DivGradient(const Point& p) {
  Value dx = p.b.Div(p.dy, p.z);
  return {dx, p.b.Neg(p.b.Mul(dx, p.y))};
}

// y = x - n * z, for a whole number n.
Values RemGradient(const Point& p) {
  Value minus_n = p.b.Round(p.b.Div(p.b.Sub(p.y, p.x), p.z));
  return {p.dy, p.b.Mul(p.dy, minus_n)};
}

// The selects give the limits where the formulas give 0 * inf.
Values PowGradient(const Point& p) {
  const OpBuilder b = p.b;
  Value by_base = b.Mul(p.z, b.Pow(p.x, b.Sub(p.z, 1)));
  Value by_exponent = b.Mul(p.y, b.Log(p.x));
  Value is_flat = b.And(b.Equal(p.x, 0), b.GreaterEqual(p.z, 0));
  return {b.Mul(p.dy, b.Select(b.Equal(p.z, 0), 0, by_base)),
          b.Mul(p.dy, b.Select(is_flat, 0, by_exponent))};
}

// Of max and min. A tie gives half to each, as in PyTorch.
Values ExtremumGradient(const Point& p) {
  const OpBuilder b = p.b;
  Value share = b.Select(b.Equal(p.x, p.z), b.Mul(p.dy, 0.5), p.dy);
  return {b.Select(b.Equal(p.x, p.y), share, 0),
          b.Select(b.Equal(p.z, p.y), share, 0)};
}

// Zeros at the origin, as in PyTorch.
Values Atan2Gradient(const Point& p) {
  const OpBuilder b = p.b;
  Value squares = b.Add(b.Square(p.x), b.Square(p.z));
  Value scaled = b.Div(p.dy, b.Select(b.Equal(squares, 0), 1, squares));
  return {b.Mul(scaled, p.z), b.Neg(b.Mul(scaled, p.x))};
}

Values ErfGradient(const Point& p) {
  Value bell = p.b.Exp(p.b.Neg(p.b.Square(p.x)));
  return p.b.Mul(p.dy, p.b.Mul(bell, 2 * std::numbers::inv_sqrtpi));
}

struct Row {
  op::Key key;
  int arity;
  Domain domain;
  Derivative derivative;  // Null if the result is never a float.
  bool compares = false;
};

// clang-format off
constexpr Row kRows[] = {
  {op::kNeg, 1, kNumbers, [](const Point& p) -> Values {
     return p.b.Neg(p.dy); }},
  {op::kAbs, 1, kNumbers, [](const Point& p) -> Values {
     return p.b.Mul(p.dy, p.b.Sign(p.x)); }},
  {op::kSign, 1, kNumbers, Flat},
  {op::kExp, 1, kFloats, [](const Point& p) -> Values {
     return p.b.Mul(p.dy, p.y); }},
  {op::kExpm1, 1, kFloats, [](const Point& p) -> Values {
     return p.b.Mul(p.dy, p.b.Add(p.y, 1)); }},
  {op::kLog, 1, kFloats, [](const Point& p) -> Values {
     return p.b.Div(p.dy, p.x); }},
  {op::kLog1p, 1, kFloats, [](const Point& p) -> Values {
     return p.b.Div(p.dy, p.b.Add(p.x, 1)); }},
  {op::kSqrt, 1, kFloats, [](const Point& p) -> Values {
     return p.b.Div(p.dy, p.b.Mul(p.y, 2)); }},
  {op::kTanh, 1, kFloats, [](const Point& p) -> Values {
     return p.b.Mul(p.dy, p.b.Sub(1, p.b.Square(p.y))); }},
  {op::kSigmoid, 1, kFloats, [](const Point& p) -> Values {
     return p.b.Mul(p.dy, p.b.Mul(p.y, p.b.Sub(1, p.y))); }},
  {op::kErf, 1, kFloats, ErfGradient},
  {op::kSin, 1, kFloats, [](const Point& p) -> Values {
     return p.b.Mul(p.dy, p.b.Cos(p.x)); }},
  {op::kCos, 1, kFloats, [](const Point& p) -> Values {
     return p.b.Neg(p.b.Mul(p.dy, p.b.Sin(p.x))); }},
  {op::kFloor, 1, kFloats, Flat},
  {op::kRound, 1, kFloats, Flat},
  {op::kAtan2, 2, kFloats, Atan2Gradient},
  {op::kAdd, 2, kNumbers, [](const Point& p) -> Values {
     return {p.dy, p.dy}; }},
  {op::kSub, 2, kNumbers, [](const Point& p) -> Values {
     return {p.dy, p.b.Neg(p.dy)}; }},
  {op::kMul, 2, kNumbers, [](const Point& p) -> Values {
     return {p.b.Mul(p.dy, p.z), p.b.Mul(p.dy, p.x)}; }},
  {op::kDiv, 2, kNumbers, DivGradient},
  {op::kRem, 2, kNumbers, RemGradient},
  {op::kPow, 2, kNumbers, PowGradient},
  {op::kMax, 2, kAnything, ExtremumGradient},
  {op::kMin, 2, kAnything, ExtremumGradient},
  {op::kNot, 1, kBits, nullptr},
  {op::kAnd, 2, kBits, nullptr},
  {op::kOr, 2, kBits, nullptr},
  {op::kXor, 2, kBits, nullptr},
  {op::kShiftLeft, 2, kUnsigned, nullptr},
  {op::kShiftRight, 2, kUnsigned, nullptr},
  {op::kEqual, 2, kAnything, nullptr, true},
  {op::kLess, 2, kAnything, nullptr, true},
  {op::kLessEqual, 2, kAnything, nullptr, true},
};
// clang-format on

OpDef Define(const Row& row) {
  OpDef def = {
      .key = std::string(row.key), .inputs = {row.arity}, .elementwise = true};
  def.exact = row.key == op::kNeg || row.key == op::kAbs ||
              row.key == op::kMax || row.key == op::kMin;
  if (row.derivative == ExtremumGradient || row.key == op::kFloor ||
      row.key == op::kRound) {
    def.attributes = "through:int?";
  }
  def.infer = [&row](const Node& node) -> absl::StatusOr<Types> {
    ABSL_ASSIGN_OR_RETURN(TensorType type, CommonType(node.inputs()));
    if (!row.domain.contains(type.dtype)) {
      return Invalid("it needs ", row.domain.name, ", not ",
                     LongDTypeName(type.dtype));
    }
    if (row.compares) type.dtype = DType::kBool;
    return Types{type};
  };
  if (row.derivative != nullptr) {
    def.gradient = [&row](Builder& b, const Node& node, const Cotangents& c) {
      if (node.attrs().GetBool("through")) return c.dy;
      return row.derivative(
          {b, node.input(0), node.input(1), node.output(), c.dy[0]});
    };
  }
  return def;
}

absl::StatusOr<Types> InferSelect(const Node& node) {
  const Value condition = node.input(0);
  if (condition.dtype() != DType::kBool) {
    return Invalid("the condition must be bool, not ",
                   LongDTypeName(condition.dtype()));
  }
  ABSL_ASSIGN_OR_RETURN(const TensorType type,
                        CommonType({node.input(1), node.input(2)}));
  const std::optional<Shape> shape =
      BroadcastShapes(condition.shape(), type.shape);
  if (!shape) {
    return Invalid("the shapes ", ShapeToString(condition.shape()), " and ",
                   ShapeToString(type.shape), " do not broadcast");
  }
  return Types{{type.dtype, *shape}};
}

Values SelectGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const Value condition = node.input(0);
  return {Value(), b.Select(condition, c.dy[0], 0),
          b.Select(condition, 0, c.dy[0])};
}

absl::StatusOr<Types> InferCast(const Node& node) {
  const std::string name = node.attrs().GetString("to");
  const std::optional<DType> dtype = DTypeFromName(name);
  if (!dtype) return Invalid("there is no element type '", name, "'");
  return Types{{*dtype, node.input().shape()}};
}

Value CastGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Cast(c.dy[0], node.input().dtype());
}

Value Convert(OpBuilder b, const Node& node) {
  if (BitWidth(node.attrs().GetDType("to")) < 8)
    return b.Emit(op::kUnpackBits, node.input(), node.attrs());
  return b.Emit(op::kCast, node.input(),
                {{"to", node.attrs().GetString("to")}});
}

}  // namespace

void AddElementwiseOps(Registry& registry) {
  for (const Row& row : kRows) registry.AddOp(Define(row));
  registry.AddOp({.key = std::string(op::kSelect),
                  .inputs = {3},
                  .infer = InferSelect,
                  .gradient = SelectGradient,
                  .elementwise = true,
                  .exact = true,
                  .takes_strings = true});
  registry.AddOp({.key = std::string(op::kCast),
                  .attributes = "to:string stated:int?",
                  .infer = InferCast,
                  .gradient = CastGradient,
                  .elementwise = true});
  registry.AddOp({.key = kConvertOp,
                  .attributes = "to:string shape:ints",
                  .decompose = Convert});
}

}  // namespace benday
