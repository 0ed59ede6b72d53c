// Convolutions and pools.

#include "ops/onnx/windows.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

#include "core/base/rounding.h"

namespace benday::onnx_ops {
namespace {

// An attribute with `count` elements of at least `min`, which is their default.
Ints ListOf(OpBuilder b, const Node& node, std::string_view name, size_t count,
            int64_t min) {
  const Ints values = node.attrs().GetInts(name);
  for (int64_t value : values) RequireExtent(b, value, min, name);
  const bool given =
      !values.empty() && Require(b, values.size() == count, name, " must have ",
                                 count, " elements, not ", values.size());
  return given ? values : Ints(count, min);
}

std::string AutoPad(OpBuilder b, const Node& node) {
  if (node.attrs().GetString("auto_pad").empty()) return "NOTSET";
  return Choice(b, node, "auto_pad",
                {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

// An odd element of padding goes after the image only for SAME_UPPER.
void SharePadding(int64_t total, std::string_view auto_pad, WindowAxis& axis) {
  const int64_t larger = CeilDiv(total, 2);
  axis.before = auto_pad == "SAME_UPPER" ? total - larger : larger;
  axis.after = total - axis.before;
}

// With the explicit pads only, and whether or not it fits.
Window ExplicitWindow(OpBuilder b, const Node& node, const Shape& sizes,
                      const Shape& kernel) {
  const size_t count = sizes.size();
  Require(b, count >= 1 && count <= kMaxSpatialAxes,
          "needs 1 to 3 spatial axes, not ", count);
  Require(b, kernel.size() == count, "the kernel must have ", count,
          " spatial axes, not ", kernel.size());
  Require(b, node.attrs().GetInts("kernel_shape", kernel) == kernel,
          "kernel_shape must be that of the filters, ", ShapeToString(kernel));
  for (int64_t size : kernel) RequireExtent(b, size, 1, "the kernel's size");
  for (int64_t size : sizes) RequireExtent(b, size, 0, "the image's size");
  const Ints strides = ListOf(b, node, "strides", count, 1);
  const Ints dilations = ListOf(b, node, "dilations", count, 1);
  const Ints pads = ListOf(b, node, "pads", 2 * count, 0);
  Require(b, AutoPad(b, node) == "NOTSET" || pads == Ints(2 * count, 0),
          "pads and auto_pad cannot be used together");
  Window window;
  for (size_t i = 0; i < count && b.ok(); ++i) {
    window.push_back({sizes[i], kernel[i], strides[i], dilations[i], pads[i],
                      pads[count + i]});
  }
  return window;
}

// The padding beyond `after` that a last, partial window needs. One that would
// start in the padding is dropped.
int64_t Overhang(const WindowAxis& axis) {
  const int64_t last_start = CeilDiv(axis.travel(), axis.stride) * axis.stride;
  return last_start < axis.before + axis.size ? last_start - axis.travel() : 0;
}

Window PaddedWindow(OpBuilder b, const Node& node, const Shape& sizes,
                    const Shape& kernel) {
  Window window = ExplicitWindow(b, node, sizes, kernel);
  const std::string auto_pad = AutoPad(b, node);
  if (!auto_pad.starts_with("SAME")) return window;
  for (WindowAxis& axis : window) {
    const int64_t needed = (CeilDiv(axis.size, axis.stride) - 1) * axis.stride;
    SharePadding(std::max<int64_t>(needed - axis.travel(), 0), auto_pad, axis);
  }
  return window;
}

Value Convolve(OpBuilder b, Value x, Value filters, const Window& window,
               int64_t groups) {
  return b.Emit(op::kConv, {x, filters},
                AttributesOf(window).Set("groups", groups));
}

Value Conv(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  Value filters = node.input(1);
  const Window window = ReadWindow(b, node, Dims(x, 2), Dims(filters, 2));
  return AddBias(
      b, Convolve(b, x, filters, window, node.attrs().GetInt("group", 1)),
      node.input(2));
}

// The size of the image that gives `axis.size` windows with no padding.
int64_t Spread(const WindowAxis& axis) {
  return ((axis.size - 1) * axis.stride) + axis.span();
}

Value ConvTranspose(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  Value filters = node.input(1);
  Window window = ExplicitWindow(b, node, Dims(x, 2), Dims(filters, 2));
  const Ints extra = ListOf(b, node, "output_padding", window.size(), 0);
  const int64_t groups = node.attrs().GetInt("group", 1);
  const std::string auto_pad = AutoPad(b, node);
  Ints asked = node.attrs().GetInts("output_shape");
  if (asked.size() == window.size() + 2) {  // Some files give the whole shape.
    asked.erase(asked.begin(), asked.begin() + 2);
  }
  for (int64_t size : asked) RequireExtent(b, size, 1, "output_shape");
  if (!Require(b, asked.empty() || asked.size() == window.size(),
               "output_shape must have ", window.size(), " elements") ||
      !Require(b, groups >= 1 && groups <= x.dim(1), "cannot divide ", x.dim(1),
               " channels into ", groups, " groups")) {
    return {};
  }
  // Negative padding leaves a border that no tap reaches.
  Shape reached = {x.dim(0), filters.dim(1) * groups};
  Shape whole = reached;
  Ints starts = {0, 0};
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    if (!asked.empty() || auto_pad.starts_with("SAME")) {
      const int64_t size = asked.empty() ? axis.size * axis.stride : asked[i];
      SharePadding(Spread(axis) + extra[i] - size, auto_pad, axis);
      if (node.attrs().GetBool(kPopartAttribute) && !asked.empty() &&
          axis.before + axis.after > 0) {
        std::swap(axis.before, axis.after);
      }
    }
    axis.after -= extra[i];
    whole.push_back(Spread(axis) - axis.before - axis.after);
    starts.push_back(std::max<int64_t>(-axis.before, 0));
    axis.before = std::max<int64_t>(axis.before, 0);
    axis.after = std::max<int64_t>(axis.after, 0);
    reached.push_back(Spread(axis) - axis.before - axis.after);
  }
  if (std::ranges::min(reached) <
      0) {  // The pads crop all that any tap reaches.
    return AddBias(b, b.Full({x.dtype(), whole}, 0), node.input(2));
  }
  Value y =
      b.Emit(op::kConvInputGrad, {x, filters},
             AttributesOf(window).Set("groups", groups).Set("shape", reached));
  return AddBias(b, b.Unslice(y, starts, whole), node.input(2));
}

Values CausalConvWithState(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  Value filters = node.input(1);
  const int64_t memory = filters.dim(2) - 1;
  const TensorType past = {x.dtype(), WithDim(x.shape(), 2, memory)};
  RequireRank(b, x, 3, 3, "the input");
  RequireShape(b, filters, {x.dim(1), 1, memory + 1}, "the weight");
  RequireShape(b, node.input(3), past.shape, "past_state");
  Value history =
      b.Concat({node.input(3) ? node.input(3) : b.Full(past, 0), x}, 2);
  Value y = AddBias(
      b,
      Convolve(b, b.Widen(history), b.Widen(filters), {WindowAxis()}, x.dim(1)),
      node.input(2));
  if (Choice(b, node, "activation", {"none", "silu", "swish"}) != "none") {
    y = b.Mul(y, b.Sigmoid(y));
  }
  return {b.Cast(y, x.dtype()), b.SliceAxis(history, 2, x.dim(2), memory)};
}

Value Col2Im(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Shape sizes = IntsFrom(b, node, 1, "image_shape");
  const Shape kernel = IntsFrom(b, node, 2, "block_shape");
  const Window window = ReadWindow(b, node, sizes, kernel);
  Value offsets = b.IntScalar(0);
  Value inside = b.Scalar(DType::kBool, 1);
  for (int64_t axis = 0; axis < std::ssize(window); ++axis) {
    Value position = TapPositions(b, window, axis);
    Value size = b.IntScalar(sizes[axis]);
    offsets = b.Add(b.Mul(offsets, size), position);
    inside = b.And(inside,
                   b.And(b.GreaterEqual(position, 0), b.Less(position, size)));
  }
  if (!b.ok()) return {};
  const int64_t taps = offsets.dim(0);
  const Shape planes = {x.dim(0), x.dim(1) / taps};
  RequireShape(b, x, {x.dim(0), planes[1] * taps, offsets.dim(1)}, "the input");
  const int64_t area = ElementCount(sizes);
  Value image =
      b.Scatter(b.Full({x.dtype(), Join({planes, {area}})}, 0),
                b.Select(inside, offsets, b.IntScalar(area)),
                b.Reshape(x, Join({planes, offsets.shape()})), 2, "add");
  return b.Reshape(image, Join({planes, sizes}));
}

Window PoolWindow(OpBuilder b, const Node& node) {
  return ReadWindow(b, node, Dims(node.input(), 2),
                    node.attrs().GetInts("kernel_shape"));
}

// Indices into x, as they would be if its spatial axes were stored in reverse.
Value ColumnMajor(OpBuilder b, Value indices, Value x) {
  const Shape sizes = Dims(x, 2);
  const Ints strides = RowMajorStrides(sizes);
  Value result =
      b.Sub(indices, b.Rem(indices, b.IntScalar(ElementCount(sizes))));
  int64_t stride = 1;
  for (size_t i = 0; i < sizes.size(); ++i) {
    Value position =
        b.Rem(b.Div(indices, b.IntScalar(strides[i])), b.IntScalar(sizes[i]));
    result = b.Add(result, b.Mul(position, b.IntScalar(stride)));
    stride *= sizes[i];
  }
  return result;
}

Values MaxPool(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Window window = PoolWindow(b, node);
  for (const WindowAxis& axis : window) {
    const auto require_tap = [&](int64_t i) {
      return Require(b,
                     axis.FirstTapFrom(i, 0) < axis.FirstTapFrom(i, axis.size),
                     "a window holds nothing but padding");
    };
    if (!b.ok() || !require_tap(0) || !require_tap(axis.count() - 1)) break;
    // Those in between can miss the image only by stepping over it.
    for (int64_t i = 1; axis.dilation > axis.size && i < axis.count(); ++i) {
      if (!require_tap(i)) break;
    }
  }
  Attributes attrs = AttributesOf(window);
  attrs.Set("kernel", Field(window, &WindowAxis::kernel));
  if (OutputCount(node) < 2 && IsFloat(x.dtype())) {
    return b.Emit(op::kMaxPool, x, attrs);
  }
  Value indices = b.Emit(op::kWindowArgMax, x, attrs);
  Value y = b.Gather(b.Reshape(x, {x.size()}), indices, 0);
  const bool transposed = node.attrs().GetBool("storage_order");
  return {y, transposed ? ColumnMajor(b, indices, x) : indices};
}

Value MaxUnpool(OpBuilder b, const Node& node) {
  Value x = node.input();
  Shape shape = Dims(x, 0, 2);
  for (const WindowAxis& axis : ExplicitWindow(
           b, node, Dims(x, 2), node.attrs().GetInts("kernel_shape"))) {
    shape.push_back(Spread(axis) - axis.before - axis.after);
  }
  if (node.input(2) && IntsFrom(b, node, 2, "output_shape") != shape) {
    return b.builder().FailWith(Unsupported(
        "an output_shape other than ", ShapeToString(shape),
        " is not supported, as runtimes disagree on what the indices mean"));
  }
  Value zeros = b.Full({x.dtype(), shape}, 0);
  RequireShape(b, node.input(1), x.shape(), "the indices");
  Value indices = CheckRange(b, node.input(1), 0, zeros.size(), "index");
  return b.Reshape(
      b.Scatter(b.Reshape(zeros, {zeros.size()}), indices, x, 0, "assign"),
      shape);
}

// Whether there is one window, and it sees everything. It may be far longer
// than the image, as in exports of EfficientNet.
bool SeesAll(const WindowAxis& axis) {
  return axis.count() == 1 && axis.dilation == 1 &&
         axis.span() >= axis.before + axis.size;
}

Value WindowSums(OpBuilder b, Value x, Window window) {
  Ints whole;
  for (int64_t i = 0; i < std::ssize(window); ++i) {
    if (!SeesAll(window[i])) continue;
    whole.push_back(2 + i);
    window[i] = {};
  }
  if (!whole.empty()) x = b.ReduceSum(x, whole);
  if (whole.size() == window.size()) return x;
  const Shape filters =
      Join({{x.dim(1), 1}, Field(window, &WindowAxis::kernel)});
  return Convolve(b, x, b.Full({x.dtype(), filters}, 1), window,
                  std::max<int64_t>(x.dim(1), 1));
}

// The divisor counts the node's own padding if it asks, but never an overhang.
Value AveragePool(OpBuilder b, const Node& node) {
  constexpr int64_t kMaxDivisors = int64_t{1} << 24;  // They make a table.
  Value x = b.Widen(node.input());
  const Window window = PoolWindow(b, node);
  const Window padded =
      PaddedWindow(b, node, Dims(x, 2), Field(window, &WindowAxis::kernel));
  const int64_t margin = node.attrs().GetBool("count_include_pad") ? 1 : 0;
  Value divisor = b.Scalar(x.dtype(), 1);
  for (int64_t i = 0; b.ok() && i < std::ssize(window); ++i) {
    const WindowAxis& axis = window[i];
    if (!Require(b, axis.count() >= 1 && axis.count() <= kMaxDivisors,
                 "the size of the result must be from 1 to ", kMaxDivisors,
                 ", not ", axis.count())) {
      break;
    }
    const int64_t end = axis.size + (margin * padded[i].after);
    Ints counts(axis.count());
    for (int64_t j = 0; j < axis.count(); ++j) {
      counts[j] = axis.FirstTapFrom(j, end) -
                  axis.FirstTapFrom(j, -margin * axis.before);
    }
    divisor = b.Mul(divisor, Along(b, b.Cast(b.IntVector(counts), x.dtype()),
                                   2 + i, x.rank()));
  }
  return b.Cast(b.Div(WindowSums(b, x, window), divisor), node.input().dtype());
}

// The p-norm of the runs of elements that `sum` adds up.
template <typename Sum>
Value Norms(OpBuilder b, const Node& node, const Sum& sum) {
  Value x = b.Widen(node.input());
  const int64_t p = node.attrs().GetInt("p", 2);
  RequireFloat(b, x, "the input");
  RequireExtent(b, p, 1, "p");
  Value powers = p == 2 ? b.Square(x) : b.Pow(b.Abs(x), static_cast<double>(p));
  return b.Cast(Root(b, sum(powers), p), node.input().dtype());
}

Value LpPool(OpBuilder b, const Node& node) {
  const Window window = PoolWindow(b, node);
  return Norms(b, node, [&](Value x) { return WindowSums(b, x, window); });
}

Ints SpatialAxes(OpBuilder b, Value x) {
  RequireRank(b, x, 2, kMaxRank, "the input");
  return AxesFrom(2, x.rank());
}

Value GlobalAveragePool(OpBuilder b, const Node& node) {
  return b.ReduceMean(node.input(), SpatialAxes(b, node.input()));
}

Value GlobalMaxPool(OpBuilder b, const Node& node) {
  return b.ReduceMax(node.input(), SpatialAxes(b, node.input()));
}

Value GlobalLpPool(OpBuilder b, const Node& node) {
  return Norms(b, node,
               [&](Value x) { return b.ReduceSum(x, SpatialAxes(b, x)); });
}

}  // namespace

Window ReadWindow(OpBuilder b, const Node& node, const Shape& sizes,
                  const Shape& kernel) {
  Window window = PaddedWindow(b, node, sizes, kernel);
  const bool rounds_up =
      node.attrs().GetBool("ceil_mode") && AutoPad(b, node) == "NOTSET";
  for (WindowAxis& axis : window) {
    if (rounds_up) axis.after += Overhang(axis);
    Require(b, axis.travel() >= 0, "a window that spans ", axis.span(),
            " does not fit into a padded axis of size ",
            axis.travel() + axis.span());
  }
  return b.ok() ? window : Window();
}

Value TapPositions(OpBuilder b, const Window& window, int64_t axis) {
  const WindowAxis& along = window[axis];
  const int count = static_cast<int>(window.size());
  const auto steps = [&](int64_t size, int64_t step, int64_t place) {
    return Along(b, b.Mul(b.Iota(size), b.IntScalar(step)), place, 2 * count);
  };
  Value taps = b.Sub(steps(along.kernel, along.dilation, axis),
                     b.IntScalar(along.before));
  Value positions =
      b.Add(taps, steps(along.count(), along.stride, count + axis));
  const Shape all = Join(
      {Field(window, &WindowAxis::kernel), Field(window, &WindowAxis::count)});
  return ToMatrix(b, b.Broadcast(positions, all), count);
}

Value AddBias(OpBuilder b, Value y, Value bias) {
  if (!bias) return y;
  RequireShape(b, bias, {y.dim(1)}, "the bias");
  return b.Add(y, Along(b, b.Cast(bias, y.dtype()), 1, y.rank()));
}

OnnxOps WindowOps() {
  return {
      {"AveragePool",
       {1},
       "auto_pad:string? ceil_mode:int? count_include_pad:int? dilations:ints? "
       "kernel_shape:ints pads:ints? strides:ints?",
       AveragePool},
      {"CausalConvWithState",
       {2, 4},
       "activation:string?",
       CausalConvWithState},
      {"Col2Im", {3}, "dilations:ints? pads:ints? strides:ints?", Col2Im},
      {"Conv", {2, 3}, kConvAttributes, Conv},
      {"ConvTranspose",
       {2, 3},
       "auto_pad:string? dilations:ints? group:int? kernel_shape:ints? "
       "output_padding:ints? output_shape:ints? pads:ints? popart:int? "
       "strides:ints?",
       ConvTranspose},
      {"GlobalAveragePool", {1}, "", GlobalAveragePool},
      {"GlobalLpPool", {1}, "p:int?", GlobalLpPool},
      {"GlobalMaxPool", {1}, "", GlobalMaxPool},
      {"LpPool",
       {1},
       "auto_pad:string? ceil_mode:int? dilations:ints? kernel_shape:ints "
       "p:int? pads:ints? strides:ints?",
       LpPool},
      {"MaxPool",
       {1},
       "auto_pad:string? ceil_mode:int? dilations:ints? kernel_shape:ints "
       "pads:ints? storage_order:int? strides:ints?",
       MaxPool},
      {"MaxUnpool",
       {2, 3},
       "kernel_shape:ints pads:ints? strides:ints?",
       MaxUnpool},
  };
}

}  // namespace benday::onnx_ops
