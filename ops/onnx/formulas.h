// What the rules for ONNX's ops share, and those of the domains beside it.
//
// A rule sees a node straight from a file, so any rank, axis or attribute may
// be wrong. These helpers check them, and all are safe to call with the null
// values that a Builder returns after an error.

#ifndef BENDAY_OPS_ONNX_FORMULAS_H_
#define BENDAY_OPS_ONNX_FORMULAS_H_

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "ops/macro_rules.h"  // IWYU pragma: export

namespace benday::onnx_ops {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Bounds sizes that come from attributes and tables that rules compute, so that
// no arithmetic on them overflows and no table exhausts memory.
inline constexpr int64_t kMaxExtent = int64_t{1} << 26;

// Checks. Each returns whether the builder is still without error.

bool RequireFloat(OpBuilder b, Value x, std::string_view what);
bool RequireInteger(OpBuilder b, Value x, std::string_view what);
bool RequireRank(OpBuilder b, Value x, int min, int max, std::string_view what);
bool RequireExtent(OpBuilder b, int64_t size, int64_t min,
                   std::string_view what);

// An absent `x` passes.
bool RequireShape(OpBuilder b, Value x, const Shape& shape,
                  std::string_view what);

// Reading a node.

int64_t Opset(const Node& node);
int64_t OutputCount(const Node& node);

// The attribute "axis", as an axis of the first input.
int64_t AxisOf(OpBuilder b, const Node& node, int64_t fallback);

// An input that old opsets give as the attribute `name`. Both is an error.
Value InputOr(OpBuilder b, const Node& node, int input, std::string_view name);

// A list that old opsets give as the attribute `name` and new ones as an input.
Ints IntsFrom(OpBuilder b, const Node& node, int input, std::string_view name);

// As OpBuilder::KnownInts(), for other kinds of value.
std::vector<double> KnownFloats(OpBuilder b, Value value,
                                std::string_view what);
double KnownFloat(OpBuilder b, Value value, std::string_view what);
int64_t KnownInt(OpBuilder b, Value value, std::string_view what);

// A string attribute that must be one of `options`, the first by default.
std::string Choice(OpBuilder b, const Node& node, std::string_view name,
                   std::initializer_list<std::string_view> options);

// An attribute that holds a TensorProto.DataType.
DType TypeAttribute(OpBuilder b, const Node& node, std::string_view name,
                    DType fallback);

// The node's attributes for another op, without `dropped` and those that import
// has added.
Attributes PassedOn(const Node& node,
                    std::initializer_list<std::string_view> dropped = {});

// These fail, as unsupported, if the node has that input or sets such a flag.
void RefuseInput(OpBuilder b, const Node& node, int input,
                 std::string_view name);
void RefuseFlags(OpBuilder b, const Node& node,
                 std::initializer_list<std::string_view> flags);

// Shapes. Axes that do not exist are left out.

Shape Dims(Value x, int64_t from, int64_t to = kMaxRank);
Shape Join(std::initializer_list<Shape> parts);
Shape WithDim(Shape shape, int64_t axis, int64_t size);
Ints AxesFrom(int64_t first, int rank);

// Formulas.

Value FloatVector(OpBuilder b, const std::vector<double>& numbers, DType dtype);

// The elements of `vector` along one axis of a tensor whose others have size 1.
Value Along(OpBuilder b, Value vector, int64_t axis, int rank);

// Removes axes of size 1.
Value DropAxes(OpBuilder b, Value x, const Ints& axes);

// Cuts one axis into parts of the given sizes.
Values SplitAxis(OpBuilder b, Value x, int64_t axis, const Ints& sizes);

// Reverses the order along one axis.
Value Flip(OpBuilder b, Value x, int64_t axis);

// Reshapes to [the axes before `axis`, the others].
Value ToMatrix(OpBuilder b, Value x, int64_t axis);

// Puts `before` and `after` copies of the scalar `fill` around one axis.
Value PadAxis(OpBuilder b, Value x, int64_t axis, int64_t before, int64_t after,
              Value fill);

// `x` as i64. It fails the run unless each element is in [low, high).
Value CheckRange(OpBuilder b, Value x, int64_t low, int64_t high,
                 std::string_view what);

// Checked indices, of which the negative ones have had `size` added.
Value Positions(OpBuilder b, Value indices, int64_t size);

// The remainder with the sign of the divisor.
Value FloorMod(OpBuilder b, Value x, Operand divisor);

// The gradient reaches x wherever x is within the bounds or on them.
Value Clamp(OpBuilder b, Value x, Operand low, Operand high);

// From [batch, length, heads * size] to [batch, length, heads, size], and back.
// `what` is the attribute that gives their number.
Value SplitHeads(OpBuilder b, Value x, int64_t heads, std::string_view what);
Value MergeHeads(OpBuilder b, Value x);

// How many query heads share each head of keys and values.
int64_t GroupSize(OpBuilder b, int64_t query_heads, int64_t key_heads);

// Has each position along `axis` so many times in a row.
Value RepeatEach(OpBuilder b, Value x, int64_t axis, int64_t times);

Value IsNan(OpBuilder b, Value x);
Value Softplus(OpBuilder b, Value x);

// The p-th root of x >= 0, whose gradient at zero is zero.
Value Root(OpBuilder b, Value x, int64_t p);

// The i64 position of the first (or last) largest (or smallest) element along
// `axis`, which is kept with size 1. NaN wins.
Value ArgExtreme(OpBuilder b, Value x, int64_t axis, bool largest = true,
                 bool last = false);

// Running sums or products along `axis`, for op::kAdd or op::kMul.
Value Accumulate(OpBuilder b, std::string_view key, Value x, int64_t axis);

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_FORMULAS_H_
