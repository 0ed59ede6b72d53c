#include "backends/ipu_sim/model/product.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/strings/ascii.h"
#include "core/base/rounding.h"
#include "ops/convolution/window.h"
#include "patterns/strategy/notes.h"

namespace benday::ipu_sim {
namespace {

// A batch axis that only one operand has lengthens that operand's matrices.
Product MatMulProduct(const Node& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  const Value y = node.output();
  Product product = {
      .rows = y.dim(-2),
      .inner = a.dim(node.attrs().GetBool("transpose_a") ? -2 : -1),
      .columns = y.dim(-1)};
  for (int axis = -y.rank(); axis < -2; ++axis) {
    if (a.dim(axis) == b.dim(axis)) {
      product.groups *= y.dim(axis);
    } else {
      product.rows *= a.dim(axis);
      product.columns *= b.dim(axis);
    }
  }
  return product;
}

absl::StatusOr<Product> ConvProduct(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const Window window, WindowOf(node));
  const ConvShapes shapes = ConvShapesOf(node);
  const int64_t groups = node.attrs().GetInt("groups", 1);
  const int64_t channels = shapes.w[1];
  const int64_t filters = shapes.w[0] / groups;
  int64_t windows = shapes.x[0];
  int64_t taps = 1;
  int64_t step = 1;
  for (const WindowAxis& axis : window) {
    windows *= axis.count();
    taps *= axis.kernel;
    step *= std::min(axis.stride, axis.kernel);
  }
  Product::Window shared = {.axes = static_cast<int>(window.size()),
                            .taps = static_cast<double>(taps),
                            .step = static_cast<double>(step)};
  if (node.is(op::kConv)) {
    return Product{groups, windows, channels * taps, filters, shared};
  }
  if (node.is(op::kConvFilterGrad)) {
    shared.taps_in_rows = true;
    return Product{groups, channels * taps, windows, filters, shared};
  }
  // With a stride, each element of the image is under only some of the taps.
  shared.taps /= shared.step;
  shared.step = 1;
  return Product{groups, windows * step, CeilDiv(filters * taps, step),
                 channels, shared};
}

absl::StatusOr<bool> HasHalfPartials(const Node& node,
                                     const EstimateOptions& options) {
  const std::string type = node.origin().notes.GetString(kPartialsNote);
  if (type.empty()) {
    return node.is(op::kMatMul) ? options.half_partials
                                : options.half_convolution_partials;
  }
  const std::string upper = absl::AsciiStrToUpper(type);
  if (upper == "HALF" || upper == "FLOAT") return upper == "HALF";
  return Invalid("the type of partials must be HALF or FLOAT, not '", type,
                 "'");
}

}  // namespace

bool IsProduct(const Node& node) {
  return node.is(op::kMatMul) || node.is(op::kConv) ||
         node.is(op::kConvInputGrad) || node.is(op::kConvFilterGrad);
}

absl::StatusOr<Product> ProductOf(const Node& node, const Device& device,
                                  const EstimateOptions& options) {
  ABSL_ASSIGN_OR_RETURN(Product product, node.is(op::kMatMul)
                                             ? MatMulProduct(node)
                                             : ConvProduct(node));
  ABSL_ASSIGN_OR_RETURN(const bool half_partials,
                        HasHalfPartials(node, options));
  const DType dtype = node.output().dtype();
  product.width = ChipWidth(dtype);
  if (!IsFloat(dtype)) return product;
  if (product.width == 4) {
    product.macs = device.float_macs;
  } else if (half_partials) {
    product.macs = device.half_macs;
    product.partial_width = 2;
  } else {
    product.macs = device.mixed_macs;
  }
  return product;
}

absl::StatusOr<double> MemoryProportionOf(const Node& node,
                                          const EstimateOptions& options) {
  const double proportion =
      node.origin().notes.GetFloat(kProportionNote, options.memory_proportion);
  if (proportion >= 0 && proportion <= 1) return proportion;
  return Invalid("the available memory proportion must be from 0 to 1, not ",
                 proportion);
}

}  // namespace benday::ipu_sim
