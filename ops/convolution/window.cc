#include "ops/convolution/window.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>

namespace benday {
namespace {

// Keeps every product of two extents within int64.
constexpr int64_t kMaxExtent = int64_t{1} << 30;

absl::Status SetField(Window& window, int64_t WindowAxis::* field,
                      const Ints& values, int64_t min, std::string_view name) {
  const bool in_range = std::ranges::all_of(values, [&](int64_t value) {
    return value >= min && value <= kMaxExtent;
  });
  if (values.size() != window.size() || !in_range) {
    return Invalid(name, " must be ", window.size(), " numbers from ", min,
                   " to ", kMaxExtent, ", not ", ShapeToString(values));
  }
  for (size_t i = 0; i < window.size(); ++i) window[i].*field = values[i];
  return absl::OkStatus();
}

Ints Spatial(const Shape& shape) {
  return shape.size() < 2 ? Ints() : Ints(shape.begin() + 2, shape.end());
}

}  // namespace

Attributes AttributesOf(const Window& window) {
  return {{"strides", Field(window, &WindowAxis::stride)},
          {"dilations", Field(window, &WindowAxis::dilation)},
          {"pads_before", Field(window, &WindowAxis::before)},
          {"pads_after", Field(window, &WindowAxis::after)}};
}

Shape StoredShape(const Node& node, Shape shape) {
  if (HasChannelsLast(node) && shape.size() > 2) {
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  }
  return shape;
}

Shape LogicalShape(const Node& node, Shape shape) {
  if (HasChannelsLast(node) && shape.size() > 2) {
    std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  }
  return shape;
}

ConvShapes ConvShapesOf(const Node& node) {
  const Shape result = node.attrs().GetInts("shape");
  return {
      LogicalShape(
          node, node.is(op::kConvInputGrad) ? result : node.input(0).shape()),
      node.is(op::kConvFilterGrad) ? result : node.input(1).shape()};
}

absl::StatusOr<Window> WindowOf(const Node& node) {
  const Attributes& attrs = node.attrs();
  const ConvShapes shapes = ConvShapesOf(node);
  Window window(Spatial(shapes.x).size());
  if (window.empty() || std::ssize(window) > kMaxSpatialAxes) {
    return Invalid("an image must have 3 to 5 axes, not shape ",
                   ShapeToString(shapes.x));
  }
  ABSL_RETURN_IF_ERROR(SetField(window, &WindowAxis::size, Spatial(shapes.x), 0,
                                "the size of the image"));
  ABSL_RETURN_IF_ERROR(SetField(window, &WindowAxis::kernel,
                                attrs.GetInts("kernel", Spatial(shapes.w)), 1,
                                "the size of the kernel"));
  const auto read = [&](int64_t WindowAxis::* field, std::string_view name,
                        int64_t min) {
    return SetField(window, field, attrs.GetInts(name), min, name);
  };
  ABSL_RETURN_IF_ERROR(read(&WindowAxis::stride, "strides", 1));
  ABSL_RETURN_IF_ERROR(read(&WindowAxis::dilation, "dilations", 1));
  ABSL_RETURN_IF_ERROR(read(&WindowAxis::before, "pads_before", 0));
  ABSL_RETURN_IF_ERROR(read(&WindowAxis::after, "pads_after", 0));
  const TensorType taps = {.shape = Field(window, &WindowAxis::kernel)};
  ABSL_RETURN_IF_ERROR(InContext("the kernel", taps.Validate()));
  for (const WindowAxis& axis : window) {
    if (axis.travel() < 0) {
      return Invalid("a window that spans ", axis.span(),
                     " does not fit into a padded axis of size ",
                     axis.travel() + axis.span());
    }
  }
  return window;
}

WindowWalker::WindowWalker(const Window& window) {
  std::ranges::copy_backward(window, axes_.end());
  for (int i = 0; i < kMaxSpatialAxes; ++i) {
    const WindowAxis& axis = axes_[i];
    image_size_ *= axis.size;
    window_count_ *= axis.count();
    tap_count_ *= axis.kernel;
    counts_[i] = axis.count();
  }
}

}  // namespace benday
