#include "ops/onnx/formulas.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"

namespace benday::onnx_ops {
namespace {

std::optional<Tensor> KnownScalar(OpBuilder b, Value value,
                                  std::string_view what) {
  if (!Require(b, value.size() == 1, what, " must have one element, not shape ",
               ShapeToString(value.shape()))) {
    return std::nullopt;
  }
  return b.builder().Evaluate(value, what);
}

std::string RefusedTypeName(int64_t code) {
  if (code == 14) return "COMPLEX64";
  if (code == 15) return "COMPLEX128";
  return absl::StrCat(code);
}

}  // namespace

bool RequireFloat(OpBuilder b, Value x, std::string_view what) {
  return Require(b, IsFloat(x.dtype()), what, " must be floating-point, not ",
                 LongDTypeName(x.dtype()));
}

bool RequireInteger(OpBuilder b, Value x, std::string_view what) {
  return Require(b, IsInteger(x.dtype()), what, " must be integers, not ",
                 LongDTypeName(x.dtype()));
}

bool RequireRank(OpBuilder b, Value x, int min, int max,
                 std::string_view what) {
  if (x.rank() >= min && x.rank() <= max) return b.ok();
  std::string wanted = absl::StrCat(min);
  if (max == kMaxRank) {
    absl::StrAppend(&wanted, " or more");
  } else if (max > min) {
    absl::StrAppend(&wanted, " to ", max);
  }
  return Require(b, false, what, " must have ", wanted, " axes, not shape ",
                 ShapeToString(x.shape()));
}

bool RequireExtent(OpBuilder b, int64_t size, int64_t min,
                   std::string_view what) {
  return Require(b, size >= min && size <= kMaxExtent, what, " must be from ",
                 min, " to ", kMaxExtent, ", not ", size);
}

bool RequireShape(OpBuilder b, Value x, const Shape& shape,
                  std::string_view what) {
  if (!x || x.shape() == shape) return b.ok();
  return Require(b, false, what, " must have shape ", ShapeToString(shape),
                 ", not ", ShapeToString(x.shape()));
}

int64_t Opset(const Node& node) {
  return node.attrs().GetInt(kOpsetAttribute,
                             std::numeric_limits<int64_t>::max());
}

int64_t OutputCount(const Node& node) {
  return node.attrs().GetInt(kOutputCountAttribute, 1);
}

int64_t AxisOf(OpBuilder b, const Node& node, int64_t fallback) {
  return Axis(b, node.attrs().GetInt("axis", fallback), node.input().rank());
}

Value InputOr(OpBuilder b, const Node& node, int input, std::string_view name) {
  Require(b, !node.input(input) || !node.attrs().Has(name), "'", name,
          "' is given both as an attribute and as an input");
  return node.input(input);
}

Ints IntsFrom(OpBuilder b, const Node& node, int input, std::string_view name) {
  Value value = InputOr(b, node, input, name);
  if (!value) return node.attrs().GetInts(name);
  return RequireInteger(b, value, name) ? b.KnownInts(value, name) : Ints();
}

std::vector<double> KnownFloats(OpBuilder b, Value value,
                                std::string_view what) {
  if (!value || value.size() == 0) return {};
  const std::optional<Tensor> tensor = b.builder().Evaluate(value, what);
  return tensor ? tensor->ToDoubles() : std::vector<double>();
}

double KnownFloat(OpBuilder b, Value value, std::string_view what) {
  const std::optional<Tensor> tensor = KnownScalar(b, value, what);
  return tensor ? tensor->DoubleAt(0) : 0;
}

int64_t KnownInt(OpBuilder b, Value value, std::string_view what) {
  const std::optional<Tensor> tensor = KnownScalar(b, value, what);
  return tensor ? tensor->ToInts()[0] : 0;
}

std::string Choice(OpBuilder b, const Node& node, std::string_view name,
                   std::initializer_list<std::string_view> options) {
  std::string choice = node.attrs().GetString(name, *options.begin());
  if (std::ranges::count(options, choice) == 0) {
    b.Fail(name, " must be one of ", absl::StrJoin(options, ", "), ", not '",
           choice, "'");
  }
  return choice;
}

DType TypeAttribute(OpBuilder b, const Node& node, std::string_view name,
                    DType fallback) {
  const int64_t code = node.attrs().GetInt(name);
  if (code == 0) return fallback;
  const std::optional<DType> dtype = DTypeFromOnnx(code);
  if (!dtype) {
    b.builder().FailWith(Unsupported("the element type ", RefusedTypeName(code),
                                     " in '", name, "' is not supported"));
  }
  return dtype.value_or(fallback);
}

Attributes PassedOn(const Node& node,
                    std::initializer_list<std::string_view> dropped) {
  Attributes attrs = node.attrs();
  for (const char* name :
       {kOpsetAttribute, kOutputCountAttribute, kNodeIndexAttribute}) {
    attrs.Erase(name);
  }
  for (const std::string_view name : dropped) attrs.Erase(name);
  return attrs;
}

void RefuseInput(OpBuilder b, const Node& node, int input,
                 std::string_view name) {
  if (!node.input(input)) return;
  b.builder().FailWith(Unsupported("the input ", name, " is not supported"));
}

void RefuseFlags(OpBuilder b, const Node& node,
                 std::initializer_list<std::string_view> flags) {
  for (const std::string_view flag : flags) {
    if (!node.attrs().GetBool(flag)) continue;
    b.builder().FailWith(
        Unsupported(flag, "=", node.attrs().GetInt(flag), " is not supported"));
  }
}

Shape Dims(Value x, int64_t from, int64_t to) {
  to = std::clamp<int64_t>(to, 0, x.rank());
  from = std::clamp<int64_t>(from, 0, to);
  return {x.shape().begin() + from, x.shape().begin() + to};
}

Shape Join(std::initializer_list<Shape> parts) {
  Shape shape;
  for (const Shape& part : parts) {
    shape.insert(shape.end(), part.begin(), part.end());
  }
  return shape;
}

Shape WithDim(Shape shape, int64_t axis, int64_t size) {
  if (axis >= 0 && axis < std::ssize(shape)) shape[axis] = size;
  return shape;
}

Ints AxesFrom(int64_t first, int rank) {
  Ints axes(std::max<int64_t>(rank - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value FloatVector(OpBuilder b, const std::vector<double>& numbers,
                  DType dtype) {
  return b.Cast(b.Constant(Tensor::Of<double>({std::ssize(numbers)}, numbers)),
                dtype);
}

Value Along(OpBuilder b, Value vector, int64_t axis, int rank) {
  return b.Reshape(vector, WithDim(Shape(rank, 1), axis, vector.size()));
}

Value DropAxes(OpBuilder b, Value x, const Ints& axes) {
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.dim(axis));
  }
  return b.Reshape(x, shape);
}

Values SplitAxis(OpBuilder b, Value x, int64_t axis, const Ints& sizes) {
  const int64_t total = x.dim(axis);
  Values parts;
  int64_t start = 0;
  for (int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(b.SliceAxis(x, axis, start, size));
    start += size;
  }
  Require(b, parts.size() == sizes.size() && start == total,
          "cannot split an axis of size ", total, " into ",
          ShapeToString(sizes));
  return parts;
}

Value Flip(OpBuilder b, Value x, int64_t axis) {
  const int64_t size = x.dim(axis);
  return size > 1 ? b.SliceAxis(x, axis, size - 1, size, -1) : x;
}

Value ToMatrix(OpBuilder b, Value x, int64_t axis) {
  return b.Reshape(
      x, {ElementCount(Dims(x, 0, axis)), ElementCount(Dims(x, axis))});
}

Value PadAxis(OpBuilder b, Value x, int64_t axis, int64_t before, int64_t after,
              Value fill) {
  const auto border = [&](int64_t size) {
    return b.Broadcast(fill, WithDim(x.shape(), axis, size));
  };
  Values parts;
  if (before != 0) parts.push_back(border(before));
  parts.push_back(x);
  if (after != 0) parts.push_back(border(after));
  return b.Concat(parts, axis);
}

Value CheckRange(OpBuilder b, Value x, int64_t low, int64_t high,
                 std::string_view what) {
  if (!RequireInteger(b, x, what)) return {};
  return b.Emit(op::kCheckRange, {b.Cast(x, DType::kI64)},
                {{"low", low}, {"high", high}, {"what", std::string(what)}});
}

Value Positions(OpBuilder b, Value indices, int64_t size) {
  Value checked = b.CheckedIndices(indices, size);
  return b.Select(b.Less(checked, 0), b.Add(checked, b.IntScalar(size)),
                  checked);
}

Value FloorMod(OpBuilder b, Value x, Operand divisor) {
  Value y =
      divisor.is_number ? b.Scalar(x.dtype(), divisor.number) : divisor.value;
  Value rest = b.Rem(x, y);
  if (IsUnsigned(x.dtype())) return rest;
  return b.Select(b.Less(b.Mul(b.Sign(rest), b.Sign(y)), 0), b.Add(rest, y),
                  rest);
}

Value Clamp(OpBuilder b, Value x, Operand low, Operand high) {
  if (low.is_number || low.value) x = b.Select(b.Less(x, low), low, x);
  if (high.is_number || high.value) x = b.Select(b.Greater(x, high), high, x);
  return x;
}

Value SplitHeads(OpBuilder b, Value x, int64_t heads, std::string_view what) {
  if (!RequireRank(b, x, 3, 3, "an input with packed heads") ||
      !Require(b, heads > 0 && x.dim(2) % heads == 0, what,
               " must divide the hidden size ", x.dim(2))) {
    return {};
  }
  return b.Reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads});
}

Value MergeHeads(OpBuilder b, Value x) {
  return b.Reshape(x, {x.dim(0), x.dim(1), ElementCount(Dims(x, 2))});
}

int64_t GroupSize(OpBuilder b, int64_t query_heads, int64_t key_heads) {
  return Require(b, key_heads > 0 && query_heads % key_heads == 0, "the ",
                 query_heads, " query heads must be a multiple of the ",
                 key_heads, " heads of keys and values")
             ? query_heads / key_heads
             : 1;
}

Value RepeatEach(OpBuilder b, Value x, int64_t axis, int64_t times) {
  if (times == 1) return x;
  Value single =
      b.Reshape(x, Join({Dims(x, 0, axis + 1), {1}, Dims(x, axis + 1)}));
  return b.Reshape(
      b.Broadcast(single, WithDim(single.shape(), axis + 1, times)),
      WithDim(x.shape(), axis, x.dim(axis) * times));
}

Value IsNan(OpBuilder b, Value x) { return b.Not(b.Equal(x, x)); }

// One test picks both terms, so that the slope at zero comes out as 1/2.
Value Softplus(OpBuilder b, Value x) {
  Value positive = b.Greater(x, 0);
  return b.Add(b.Select(positive, x, 0),
               b.Log1p(b.Exp(b.Select(positive, b.Neg(x), x))));
}

Value Root(OpBuilder b, Value x, int64_t p) {
  if (p == 1) return x;
  Value zero = b.Equal(x, 0);
  Value safe = b.Select(zero, 1, x);
  return b.Select(
      zero, 0, p == 2 ? b.Sqrt(safe) : b.Pow(safe, 1 / static_cast<double>(p)));
}

Value ArgExtreme(OpBuilder b, Value x, int64_t axis, bool largest, bool last) {
  Value best = b.Reduce(largest ? op::kReduceMax : op::kReduceMin, x, {axis});
  Value found = b.Equal(x, best);
  if (IsFloat(x.dtype())) found = b.Or(found, IsNan(b, x));
  Value positions = Along(b, b.Iota(x.dim(axis)), axis, x.rank());
  Value elsewhere = b.IntScalar(last ? -1 : x.dim(axis));
  return b.Reduce(last ? op::kReduceMax : op::kReduceMin,
                  b.Select(found, positions, elsewhere), {axis});
}

// Each round doubles the run that an element covers, so the depth is log n and
// the gradient of a product is exact at zeros.
Value Accumulate(OpBuilder b, std::string_view key, Value x, int64_t axis) {
  const int64_t size = x.dim(axis);
  Value neutral = b.Scalar(x.dtype(), key == op::kMul ? 1 : 0);
  for (int64_t shift = 1; shift < size; shift *= 2) {
    Value earlier = b.SliceAxis(x, axis, 0, size - shift);
    x = b.Binary(key, x, PadAxis(b, earlier, axis, shift, 0, neutral));
  }
  return x;
}

}  // namespace benday::onnx_ops
