// Shape inference and gradients for the ops of vocabulary.h.

#include "core/plugin/plugin.h"

#include <cstdint>
#include <string>
#include <string_view>

#include "ops/convolution/window.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

Shape ResultShape(const Node& node, int64_t batch, int64_t channels,
                  const Window& window) {
  Shape shape = Field(window, &WindowAxis::count);
  shape.insert(shape.begin(), {batch, channels});
  return StoredShape(node, shape);
}

absl::StatusOr<Types> InferConv(const Node& node) {
  const DType dtype = node.input(0).dtype();
  if (!IsFloat(dtype) || node.input(1).dtype() != dtype) {
    return Invalid("needs floats of one type, not ", LongDTypeName(dtype),
                   " and ", LongDTypeName(node.input(1).dtype()));
  }
  const auto [x, w] = ConvShapesOf(node);
  ABSL_RETURN_IF_ERROR((TensorType{dtype, x}.Validate()));
  ABSL_RETURN_IF_ERROR((TensorType{dtype, w}.Validate()));
  ABSL_ASSIGN_OR_RETURN(const Window window, WindowOf(node));
  const int64_t groups = node.attrs().GetInt("groups");
  if (groups < 1 || w[0] % groups != 0 || x[1] % groups != 0 ||
      x[1] / groups != w[1]) {
    return Invalid("filters of shape ", ShapeToString(w), " in ", groups,
                   " groups do not fit an image of shape ", ShapeToString(x));
  }
  const Shape y = ResultShape(node, x[0], w[0], window);
  if (node.is(op::kConv)) return Types{{dtype, y}};
  const bool by_input = node.is(op::kConvInputGrad);
  if (const Shape& dy = node.input(by_input ? 0 : 1).shape(); dy != y) {
    return Invalid("the convolution's result has shape ", ShapeToString(y),
                   ", not ", ShapeToString(dy));
  }
  return Types{{dtype, by_input ? StoredShape(node, x) : w}};
}

// The three ops are the partial derivatives of one form that is linear in each
// of x, w and y, so the gradients of any of them are the other two.
Values ConvGradient(OpBuilder b, const Node& node, const Cotangents& given) {
  Value dy = given.dy[0];
  Attributes attrs = node.attrs();
  attrs.Erase("shape");
  const auto conv = [&](Value x, Value w) {
    return b.Emit(op::kConv, {x, w}, attrs);
  };
  const auto like = [&](Value result, op::Key key, Value first, Value second) {
    return b.Emit(key, {first, second},
                  Attributes(attrs).Set("shape", result.shape()));
  };
  Value u = node.input(0);
  Value v = node.input(1);
  if (node.is(op::kConv)) {
    return {like(u, op::kConvInputGrad, dy, v),
            like(v, op::kConvFilterGrad, u, dy)};
  }
  if (node.is(op::kConvInputGrad)) {
    return {conv(dy, v), like(v, op::kConvFilterGrad, dy, u)};
  }
  return {like(u, op::kConvInputGrad, v, dy), conv(u, dy)};
}

absl::StatusOr<Types> InferWindowArgMax(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const Window window, WindowOf(node));
  Value x = node.input();
  return Types{{DType::kI64, ResultShape(node, x.dim(0), x.dim(1), window)}};
}

absl::StatusOr<Types> InferMaxPool(const Node& node) {
  const Value x = node.input();
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  ABSL_ASSIGN_OR_RETURN(const Window window, WindowOf(node));
  const Shape image = LogicalShape(node, x.shape());
  const TensorType y = {x.dtype(),
                        ResultShape(node, image[0], image[1], window)};
  if (node.is(op::kMaxPool)) return Types{y};
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(1), y, "the gradient"));
  return Types{{x.dtype(), x.shape()}};
}

// Of max_pool and of max_pool_grad.
Value PoolByIndices(OpBuilder b, const Node& node) {
  const int64_t channels = HasChannelsLast(node) ? node.input().rank() - 1 : 1;
  const Value x = b.MoveAxis(node.input(0), channels, 1);
  Attributes attrs = node.attrs();
  attrs.Erase("channels_last");
  const Value indices = b.Emit(op::kWindowArgMax, x, attrs);
  const Value flat = b.Reshape(x, {x.size()});
  if (node.is(op::kMaxPool)) {
    return b.MoveAxis(b.Gather(flat, indices, 0), 1, channels);
  }
  const Value dy = b.MoveAxis(node.input(1), channels, 1);
  const Value dx = b.Scatter(b.ZerosLike(flat), indices, dy, 0, "add");
  return b.MoveAxis(b.Reshape(dx, x.shape()), 1, channels);
}

Value MaxPoolGradient(OpBuilder b, const Node& node, const Cotangents& given) {
  return b.Emit(op::kMaxPoolGrad, {node.input(), given.dy[0]}, node.attrs());
}

void AddOps(Registry& registry) {
  constexpr std::string_view kWindow =
      "strides:ints dilations:ints pads_before:ints pads_after:ints";
  for (const op::Key key :
       {op::kConv, op::kConvInputGrad, op::kConvFilterGrad}) {
    registry.AddOp(
        {.key = std::string(key),
         .inputs = {2},
         .attributes = absl::StrCat(kWindow, " groups:int channels_last:int?",
                                    key == op::kConv ? "" : " shape:ints"),
         .infer = InferConv,
         .gradient = ConvGradient,
         .per_example = key != op::kConvFilterGrad,
         .effort = Effort::kProduct});
  }
  registry.AddOp({.key = std::string(op::kWindowArgMax),
                  .attributes = absl::StrCat(kWindow, " kernel:ints"),
                  .infer = InferWindowArgMax});
  const std::string pool =
      absl::StrCat(kWindow, " kernel:ints channels_last:int?");
  registry.AddOp({.key = std::string(op::kMaxPool),
                  .attributes = pool,
                  .infer = InferMaxPool,
                  .decompose = PoolByIndices,
                  .gradient = MaxPoolGradient,
                  .per_example = true,
                  .effort = Effort::kFewPasses});
  registry.AddOp({.key = std::string(op::kMaxPoolGrad),
                  .inputs = {2},
                  .attributes = pool,
                  .infer = InferMaxPool,
                  .decompose = PoolByIndices,
                  .effort = Effort::kFewPasses});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddOps(registry); }
