// Formulas over the ops of vocabulary.h.
//
//   Value LeakyRelu(OpBuilder b, const Node& node) {
//     Value x = node.input();
//     double alpha = node.attrs().GetFloat("alpha", 0.01);
//     return b.Select(b.Less(x, 0), b.Mul(x, alpha), x);
//   }

#ifndef BENDAY_OPS_OP_BUILDER_H_
#define BENDAY_OPS_OP_BUILDER_H_

#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/ir/builder.h"  // IWYU pragma: export
#include "ops/vocabulary.h"   // IWYU pragma: export

namespace benday {

// A value, or a number that takes the element type of the other operand.
struct Operand {
  // NOLINTBEGIN(*-explicit-*)
  Operand(Value value) : value(value) {}
  Operand(double number) : number(number), is_number(true) {}
  // NOLINTEND(*-explicit-*)

  Value value;
  double number = 0;
  bool is_number = false;
};

// 0, 1, ..., count - 1.
inline Ints AllAxes(int count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

inline Ints InversePermutation(const Ints& perm) {
  Ints inverse(perm.size());
  for (int64_t i = 0; i < std::ssize(perm); ++i) inverse[perm[i]] = i;
  return inverse;
}

// A view of a Builder, to pass by value. A Builder converts to it, so a rule
// may take either. Methods that would emit a node that does nothing emit none.
class OpBuilder {
 public:
  OpBuilder(Builder& builder) : b_(&builder) {}  // NOLINT(*-explicit-*)

  Builder& builder() const { return *b_; }
  bool ok() const { return b_->ok(); }

  template <typename... Parts>
  Value Fail(const Parts&... parts) const {
    return b_->Fail(parts...);
  }

  Value Emit(std::string_view key, Values inputs, Attributes attrs = {}) const;
  Values EmitAll(std::string_view key, Values inputs,
                 Attributes attrs = {}) const;

  Value Constant(const Tensor& tensor) const { return b_->Constant(tensor); }
  Value Scalar(DType dtype, double number) const;
  Value IntScalar(int64_t number) const;  // Exact, where Scalar() may round.
  Value IntVector(const Ints& numbers) const;
  Value Full(const TensorType& type, double number) const;
  Value ZerosLike(Value x) const { return Full(x.type(), 0); }
  Value Iota(int64_t size) const;

  // The elements of a value that decides a shape: see Builder::Evaluate().
  // Empty after an error.
  Ints KnownInts(Value value, std::string_view what) const;

  Value Neg(Value x) const { return Unary(op::kNeg, x); }
  Value Abs(Value x) const { return Unary(op::kAbs, x); }
  Value Sign(Value x) const { return Unary(op::kSign, x); }
  Value Exp(Value x) const { return Unary(op::kExp, x); }
  Value Expm1(Value x) const { return Unary(op::kExpm1, x); }
  Value Log(Value x) const { return Unary(op::kLog, x); }
  Value Log1p(Value x) const { return Unary(op::kLog1p, x); }
  Value Sqrt(Value x) const { return Unary(op::kSqrt, x); }
  Value Tanh(Value x) const { return Unary(op::kTanh, x); }
  Value Sigmoid(Value x) const { return Unary(op::kSigmoid, x); }
  Value Erf(Value x) const { return Unary(op::kErf, x); }
  Value Sin(Value x) const { return Unary(op::kSin, x); }
  Value Cos(Value x) const { return Unary(op::kCos, x); }
  Value Floor(Value x) const { return Unary(op::kFloor, x); }
  Value Round(Value x) const { return Unary(op::kRound, x); }
  Value Not(Value x) const { return Unary(op::kNot, x); }
  Value StopGradient(Value x) const { return Unary(op::kStopGradient, x); }
  Value Square(Value x) const { return Mul(x, x); }

  Value Add(Operand x, Operand y) const { return Binary(op::kAdd, x, y); }
  Value Sub(Operand x, Operand y) const { return Binary(op::kSub, x, y); }
  Value Mul(Operand x, Operand y) const { return Binary(op::kMul, x, y); }
  Value Div(Operand x, Operand y) const { return Binary(op::kDiv, x, y); }
  Value Rem(Operand x, Operand y) const { return Binary(op::kRem, x, y); }
  Value Pow(Operand x, Operand y) const { return Binary(op::kPow, x, y); }
  Value Max(Operand x, Operand y) const { return Binary(op::kMax, x, y); }
  Value Min(Operand x, Operand y) const { return Binary(op::kMin, x, y); }
  Value And(Operand x, Operand y) const { return Binary(op::kAnd, x, y); }
  Value Or(Operand x, Operand y) const { return Binary(op::kOr, x, y); }
  Value Equal(Operand x, Operand y) const { return Binary(op::kEqual, x, y); }
  Value Less(Operand x, Operand y) const { return Binary(op::kLess, x, y); }
  Value LessEqual(Operand x, Operand y) const {
    return Binary(op::kLessEqual, x, y);
  }
  Value Greater(Operand x, Operand y) const { return Less(y, x); }
  Value GreaterEqual(Operand x, Operand y) const { return LessEqual(y, x); }

  Value Unary(std::string_view key, Value x) const;
  Value Binary(std::string_view key, Operand x, Operand y) const;
  Value Select(Value condition, Operand if_true, Operand if_false) const;
  Value Cast(Value x, DType dtype) const;

  // f16 and bf16 become f32; other types stay.
  Value Widen(Value x) const;

  Value Reshape(Value x, const Shape& shape) const;
  Value Transpose(Value x, const Ints& perm) const;
  Value Broadcast(Value x, const Shape& shape) const;
  Value Concat(const Values& parts, int64_t axis) const;

  // Moves one axis, and keeps the order of the others.
  Value MoveAxis(Value x, int64_t from, int64_t to) const;

  // Empty `steps` are all 1.
  Value Slice(Value x, const Ints& starts, const Ints& sizes,
              const Ints& steps = {}) const;
  Value Unslice(Value x, const Ints& starts, const Shape& shape,
                const Ints& steps = {}) const;
  Value SliceAxis(Value x, int64_t axis, int64_t start, int64_t size,
                  int64_t step = 1) const;

  Value Gather(Value x, Value indices, int64_t axis) const;
  Value Scatter(Value x, Value indices, Value updates, int64_t axis,
                std::string_view combine) const;

  // `indices` as i64, which fail the run unless they are in [-size, size).
  Value CheckedIndices(Value indices, int64_t size) const;

  // The axes ascend, and are kept with size 1.
  Value Reduce(std::string_view key, Value x, const Ints& axes) const;
  Value ReduceSum(Value x, const Ints& axes) const;
  Value ReduceMax(Value x, const Ints& axes) const;
  Value ReduceMean(Value x, const Ints& axes) const;

  // The sum of all elements, as a scalar.
  Value Total(Value x) const;

  // Sums x down to a `shape` that broadcasts to it.
  Value Unbroadcast(Value x, const Shape& shape) const;

  Value MatMul(Value x, Value y, bool transpose_x = false,
               bool transpose_y = false) const;

  // The key for this step's random ops. Only during import.
  Value RandomKey() const;

 private:
  Value Resolve(Operand operand, Operand other) const;

  Builder* b_;
};

}  // namespace benday

#endif  // BENDAY_OPS_OP_BUILDER_H_
