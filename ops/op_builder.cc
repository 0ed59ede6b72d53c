#include "ops/op_builder.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/plugin/optimizer.h"

namespace benday {
namespace {

Ints OrOnes(const Ints& steps, int rank) {
  return steps.empty() ? Ints(rank, 1) : steps;
}

bool HasAxis(Value x, int64_t axis) { return axis >= 0 && axis < x.rank(); }

}  // namespace

Value OpBuilder::Emit(std::string_view key, Values inputs,
                      Attributes attrs) const {
  return b_->Emit(key, std::move(inputs), std::move(attrs));
}

Values OpBuilder::EmitAll(std::string_view key, Values inputs,
                          Attributes attrs) const {
  return b_->EmitAll(key, std::move(inputs), std::move(attrs));
}

Value OpBuilder::Scalar(DType dtype, double number) const {
  return Constant(Tensor::Scalar(dtype, number));
}

Value OpBuilder::IntScalar(int64_t number) const {
  return Constant(Tensor::Of<int64_t>({}, {number}));
}

Value OpBuilder::IntVector(const Ints& numbers) const {
  return Constant(Tensor::Of<int64_t>({std::ssize(numbers)}, numbers));
}

Value OpBuilder::Full(const TensorType& type, double number) const {
  return Broadcast(Scalar(type.dtype, number), type.shape);
}

Value OpBuilder::Iota(int64_t size) const {
  return Emit(op::kIota, {}, {{"size", size}});
}

Ints OpBuilder::KnownInts(Value value, std::string_view what) const {
  std::optional<Tensor> tensor = b_->Evaluate(value, what);
  return tensor ? tensor->ToInts() : Ints();
}

Value OpBuilder::Unary(std::string_view key, Value x) const {
  return Emit(key, {x});
}

Value OpBuilder::Resolve(Operand operand, Operand other) const {
  return operand.is_number ? Scalar(other.value.dtype(), operand.number)
                           : operand.value;
}

Value OpBuilder::Binary(std::string_view key, Operand x, Operand y) const {
  return Emit(key, {Resolve(x, y), Resolve(y, x)});
}

Value OpBuilder::Select(Value condition, Operand if_true,
                        Operand if_false) const {
  return Emit(op::kSelect, {condition, Resolve(if_true, if_false),
                            Resolve(if_false, if_true)});
}

Value OpBuilder::Cast(Value x, DType dtype) const {
  if (x.dtype() == dtype) return x;
  return Emit(op::kCast, {x}, {{"to", std::string(DTypeName(dtype))}});
}

Value OpBuilder::Widen(Value x) const {
  const bool narrow = x.dtype() == DType::kF16 || x.dtype() == DType::kBF16;
  return narrow ? Cast(x, DType::kF32) : x;
}

Value OpBuilder::Reshape(Value x, const Shape& shape) const {
  if (x.shape() == shape) return x;
  return Emit(op::kReshape, {x}, {{"shape", shape}});
}

Value OpBuilder::Transpose(Value x, const Ints& perm) const {
  if (perm == AllAxes(x.rank())) return x;
  return Emit(op::kTranspose, {x}, {{"perm", perm}});
}

Value OpBuilder::Broadcast(Value x, const Shape& shape) const {
  if (x.shape() == shape) return x;
  return Emit(op::kBroadcast, {x}, {{"shape", shape}});
}

Value OpBuilder::Concat(const Values& parts, int64_t axis) const {
  if (parts.size() == 1 && HasAxis(parts[0], axis)) return parts[0];
  return Emit(op::kConcat, parts, {{"axis", axis}});
}

Value OpBuilder::MoveAxis(Value x, int64_t from, int64_t to) const {
  if (!HasAxis(x, from) || !HasAxis(x, to)) {
    return Fail("cannot move axis ", from, " of ", x.type().ToString(), " to ",
                to);
  }
  Ints perm = AllAxes(x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + to, from);
  return Transpose(x, perm);
}

Value OpBuilder::Slice(Value x, const Ints& starts, const Ints& sizes,
                       const Ints& steps) const {
  const Ints all_steps = OrOnes(steps, x.rank());
  if (sizes == x.shape() && starts == Ints(x.rank(), 0) &&
      all_steps == Ints(x.rank(), 1)) {
    return x;
  }
  return Emit(op::kSlice, {x},
              {{"starts", starts}, {"sizes", sizes}, {"steps", all_steps}});
}

Value OpBuilder::Unslice(Value x, const Ints& starts, const Shape& shape,
                         const Ints& steps) const {
  const Ints all_steps = OrOnes(steps, x.rank());
  if (shape == x.shape() && starts == Ints(x.rank(), 0) &&
      all_steps == Ints(x.rank(), 1)) {
    return x;
  }
  return Emit(op::kUnslice, {x},
              {{"starts", starts}, {"shape", shape}, {"steps", all_steps}});
}

Value OpBuilder::SliceAxis(Value x, int64_t axis, int64_t start, int64_t size,
                           int64_t step) const {
  if (!HasAxis(x, axis)) {
    return Fail(x.type().ToString(), " has no axis ", axis);
  }
  Ints starts(x.rank(), 0);
  Ints sizes = x.shape();
  Ints steps(x.rank(), 1);
  starts[axis] = start;
  sizes[axis] = size;
  steps[axis] = step;
  return Slice(x, starts, sizes, steps);
}

Value OpBuilder::Gather(Value x, Value indices, int64_t axis) const {
  return Emit(op::kGather, {x, indices}, {{"axis", axis}});
}

Value OpBuilder::Scatter(Value x, Value indices, Value updates, int64_t axis,
                         std::string_view combine) const {
  return Emit(op::kScatter, {x, indices, updates},
              {{"axis", axis}, {"combine", std::string(combine)}});
}

Value OpBuilder::CheckedIndices(Value indices, int64_t size) const {
  if (!IsInteger(indices.dtype())) {
    return Fail("indices must be integers, not ",
                LongDTypeName(indices.dtype()));
  }
  return Emit(op::kCheckRange, {Cast(indices, DType::kI64)},
              {{"low", -size}, {"high", size}, {"what", "index"}});
}

Value OpBuilder::Reduce(std::string_view key, Value x, const Ints& axes) const {
  if (axes.empty()) return x;
  return Emit(key, {x}, {{"axes", axes}});
}

Value OpBuilder::ReduceSum(Value x, const Ints& axes) const {
  return Reduce(op::kReduceSum, x, axes);
}

Value OpBuilder::ReduceMax(Value x, const Ints& axes) const {
  return Reduce(op::kReduceMax, x, axes);
}

Value OpBuilder::ReduceMean(Value x, const Ints& axes) const {
  if (axes.empty()) return x;
  int64_t count = 1;
  for (int64_t axis : axes) count *= x.dim(axis);
  return Cast(Div(ReduceSum(Widen(x), axes), static_cast<double>(count)),
              x.dtype());
}

Value OpBuilder::Total(Value x) const {
  return Reshape(ReduceSum(x, AllAxes(x.rank())), {});
}

Value OpBuilder::Unbroadcast(Value x, const Shape& shape) const {
  const int64_t added = x.rank() - std::ssize(shape);
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t wanted = axis < added ? 1 : shape[axis - added];
    if (wanted != x.dim(axis)) axes.push_back(axis);
  }
  return Reshape(ReduceSum(x, axes), shape);
}

Value OpBuilder::MatMul(Value x, Value y, bool transpose_x,
                        bool transpose_y) const {
  Attributes attrs;
  if (transpose_x) attrs.Set("transpose_a", 1);
  if (transpose_y) attrs.Set("transpose_b", 1);
  return Emit(op::kMatMul, {x, y}, std::move(attrs));
}

Value OpBuilder::RandomKey() const {
  ImportContext* context = b_->context();
  Value seed = context != nullptr ? context->Variable(kSeedVariable) : Value();
  if (!seed) return Fail("random ops need the seed of a session");
  // A large odd multiplier keeps the keys of nearby seeds from ever meeting.
  constexpr int64_t kSeedSpacing = 0x2545F4914F6CDD1D;
  return Add(Mul(seed, IntScalar(kSeedSpacing)),
             context->Variable(kStepVariable));
}

}  // namespace benday
