// Ops that read an image at coordinates that data gives.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <vector>

#include "core/base/rounding.h"
#include "ops/onnx/rule.h"
#include "ops/onnx/windows.h"

namespace benday::onnx_ops {
namespace {

// The whole positions along one axis that each point is read from, and their
// weights. Both are floats of shape [regions, points, taps].
struct Taps {
  Value positions;
  Value weights;
};

// Coordinates are [regions, points, 1].
Taps LinearTaps(OpBuilder b, Value coordinates) {
  Value low = b.Floor(coordinates);
  Value t = b.Sub(coordinates, low);
  return {b.Concat({low, b.Add(low, 1)}, 2), b.Concat({b.Sub(1, t), t}, 2)};
}

Taps CubicTaps(OpBuilder b, Value coordinates) {
  constexpr double kCoefficient = -0.75;
  Value low = b.Floor(coordinates);
  Value t = b.Sub(coordinates, low);
  Value u = b.Sub(1, t);
  // The filter at distances d and 1 + d, where e = 1 - d.
  const auto near = [&](Value d) {
    Value slope = b.Sub(b.Mul(d, kCoefficient + 2), kCoefficient + 3);
    return b.Add(b.Mul(slope, b.Square(d)), 1);
  };
  const auto far = [&](Value d, Value e) {
    return b.Mul(b.Mul(d, kCoefficient), b.Square(e));
  };
  return {b.Add(low, FloatVector(b, {-1, 0, 1, 2}, low.dtype())),
          b.Concat({far(t, u), near(t), near(u), far(u, t)}, 2)};
}

// The weighted taps of x: [N, C, S..], as [regions, points, taps, C]. `images`
// says which of the N each region is in. A tap outside the image gives zero.
Value ReadTaps(OpBuilder b, Value x, Value images,
               const std::vector<Taps>& axes) {
  Value offsets = Along(b, images, 0, 3);
  Value weights = b.Full({x.dtype(), {1, 1, 1}}, 1);
  Value all_inside = b.Full({DType::kBool, {1, 1, 1}}, 1);
  const auto pairs = [&](op::Key key, Value old_taps, Value new_taps) {
    Value all =
        b.Binary(key, b.Reshape(old_taps, Join({old_taps.shape(), {1}})),
                 b.Reshape(new_taps,
                           Join({Dims(new_taps, 0, 2), {1, new_taps.dim(2)}})));
    return b.Reshape(all, {all.dim(0), all.dim(1), all.dim(2) * all.dim(3)});
  };
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int64_t size = x.dim(2 + i);
    Value kept = Clamp(b, axes[i].positions, 0, static_cast<double>(size - 1));
    offsets = pairs(op::kAdd, b.Mul(offsets, b.IntScalar(size)),
                    b.Cast(kept, DType::kI64));
    Value inside = b.Equal(kept, axes[i].positions);
    weights = pairs(op::kMul, weights, b.Select(inside, axes[i].weights, 0));
    all_inside = pairs(op::kAnd, all_inside, inside);
  }
  Value pixels = ToMatrix(b, b.MoveAxis(x, 1, x.rank() - 1), x.rank() - 1);
  // A weight of zero would not keep out a NaN at the image's edge.
  offsets = b.Select(all_inside, offsets, b.IntScalar(pixels.dim(0)));
  return b.Mul(b.Gather(pixels, offsets, 0),
               b.Reshape(weights, Join({weights.shape(), {1}})));
}

// Folds positions back into [low, high], as two facing mirrors would.
Value Reflect(OpBuilder b, Value x, double low, double high) {
  const double span = high - low;
  if (span <= 0) return x;
  return b.Sub(high, b.Abs(b.Sub(FloorMod(b, b.Sub(x, low), 2 * span), span)));
}

Value GridSample(OpBuilder b, const Node& node) {
  Value x = AsReal(b, node.input(0));
  Value grid = b.Cast(node.input(1), x.dtype());
  const int64_t count = x.rank() - 2;
  const std::string mode = Choice(
      b, node, "mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding =
      Choice(b, node, "padding_mode", {"zeros", "border", "reflection"});
  const Shape points = Dims(grid, 1, count + 1);
  if (!RequireFloat(b, node.input(1), "the grid") ||
      !RequireRank(b, x, 3, 2 + kMaxSpatialAxes, "the input") ||
      !RequireRank(b, grid, x.rank(), x.rank(), "the grid") ||
      !RequireShape(b, grid, Join({{x.dim(0)}, points, {count}}), "the grid")) {
    return {};
  }
  grid = b.Reshape(grid, {x.dim(0), ElementCount(points), count});
  const double margin = node.attrs().GetBool("align_corners") ? 0 : 0.5;
  std::vector<Taps> axes;
  for (int64_t i = 0; i < count; ++i) {
    const auto last = static_cast<double>(x.dim(2 + i) - 1);
    const auto confine = [&](Value at) {
      if (padding == "reflection") at = Reflect(b, at, -margin, last + margin);
      return padding == "zeros" ? at : Clamp(b, at, 0, last);
    };
    Value unit = b.SliceAxis(grid, 2, count - 1 - i, 1);
    Value at = b.Sub(b.Mul(b.Add(unit, 1), (last / 2) + margin), margin);
    if (mode == "nearest") {
      axes.push_back({b.Round(confine(at)), b.Full(at.type(), 1)});
      continue;
    }
    const Taps taps =
        mode.ends_with("cubic") ? CubicTaps(b, at) : LinearTaps(b, at);
    axes.push_back({confine(taps.positions), taps.weights});
  }
  Value sums = b.ReduceSum(ReadTaps(b, x, b.Iota(x.dim(0)), axes), {2});
  return b.Cast(
      b.Reshape(b.MoveAxis(sums, 3, 1), Join({Dims(x, 0, 2), points})),
      node.input().dtype());
}

Value AffineGrid(OpBuilder b, const Node& node) {
  Value theta = b.Widen(node.input(0));
  const Shape size = IntsFrom(b, node, 1, "the size");
  const int count = static_cast<int>(size.size()) - 2;
  if (!Require(b, count == 2 || count == 3, "the size needs 4 or 5 elements") ||
      !RequireShape(b, theta, {size[0], count, count + 1}, "theta")) {
    return {};
  }
  const Shape points(size.begin() + 2, size.end());
  const Shape column = Join({points, {1}});
  const bool corners = node.attrs().GetBool("align_corners");
  Values columns;
  for (int axis = count - 1; axis >= 0; --axis) {
    const auto length = static_cast<double>(points[axis]);
    Value steps = b.Mul(b.Cast(b.Iota(points[axis]), theta.dtype()), 2);
    Value unit = corners ? b.Div(steps, std::max(length - 1, 1.0))
                         : b.Div(b.Add(steps, 1), length);
    columns.push_back(
        b.Broadcast(Along(b, b.Sub(unit, 1), axis, count + 1), column));
  }
  columns.push_back(b.Full({theta.dtype(), column}, 1));
  Value base = ToMatrix(b, b.Concat(columns, count), count);
  return b.Cast(b.Reshape(b.MatMul(base, theta, false, true),
                          Join({{size[0]}, points, {count}})),
                node.input().dtype());
}

// Samples the image at each displaced tap, and multiplies by the filters.
Value DeformConv(OpBuilder b, const Node& node) {
  Value x = b.Widen(node.input(0));
  Value filters = b.Widen(node.input(1));
  const Window window = ReadWindow(b, node, Dims(x, 2), Dims(filters, 2));
  const int64_t groups = node.attrs().GetInt("group", 1);
  const int64_t bundles = node.attrs().GetInt("offset_group", 1);
  const int64_t batch = x.dim(0);
  const int64_t channels = x.dim(1);
  if (!Require(b,
               groups > 0 && filters.dim(0) % groups == 0 &&
                   channels % groups == 0 &&
                   channels / groups == filters.dim(1),
               "filters of shape ", ShapeToString(filters.shape()), " in ",
               groups, " groups do not fit ", channels, " channels") ||
      !Require(b, bundles > 0 && bundles <= channels && channels % bundles == 0,
               "offset_group must divide the ", channels, " channels")) {
    return {};
  }
  const Shape sizes = Field(window, &WindowAxis::count);
  const int64_t count = std::ssize(window);
  const int64_t taps = ElementCount(Dims(filters, 2));
  if (!RequireShape(b, node.input(2),
                    Join({{batch, bundles * taps * count}, sizes}),
                    "the offsets") ||
      !RequireShape(b, node.input(4), Join({{batch, bundles * taps}, sizes}),
                    "the mask")) {
    return {};
  }
  const int64_t area = ElementCount(sizes);
  const int64_t regions = batch * bundles;
  Value shifts =
      b.Reshape(b.Widen(node.input(2)), {regions, taps, count, area});
  const Shape points = {regions, taps * area, 1};
  std::vector<Taps> axes;
  for (int64_t i = 0; i < count; ++i) {
    Value at = b.Add(DropAxes(b, b.SliceAxis(shifts, 2, i, 1), {2}),
                     b.Cast(TapPositions(b, window, i), x.dtype()));
    axes.push_back(LinearTaps(b, b.Reshape(at, points)));
  }
  Value images =
      b.Reshape(x, Join({{regions, channels / bundles}, Dims(x, 2)}));
  Value samples = DropAxes(
      b, b.ReduceSum(ReadTaps(b, images, b.Iota(regions), axes), {2}), {2});
  if (node.input(4)) {
    samples = b.Mul(samples, b.Reshape(b.Widen(node.input(4)), points));
  }
  const int64_t depth = filters.dim(1) * taps;
  Value patches =
      b.Reshape(b.MoveAxis(samples, 2, 1), {batch, groups, depth, area});
  Value y = b.MatMul(
      b.Reshape(filters, {groups, filters.dim(0) / groups, depth}), patches);
  y = b.Reshape(y, Join({{batch, filters.dim(0)}, sizes}));
  return b.Cast(AddBias(b, y, node.input(3)), node.input().dtype());
}

Value RoiAlign(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  Value x = b.Widen(node.input(0));
  Value boxes =
      b.Mul(b.Widen(node.input(1)), attrs.GetFloat("spatial_scale", 1));
  const int64_t regions = boxes.dim(0);
  const int64_t ratio = attrs.GetInt("sampling_ratio");
  const Shape bins = {attrs.GetInt("output_height", 1),
                      attrs.GetInt("output_width", 1)};
  const bool averages = Choice(b, node, "mode", {"avg", "max"}) == "avg";
  const bool centered =
      Choice(b, node, "coordinate_transformation_mode",
             {"half_pixel", "output_half_pixel"}) == "half_pixel" &&
      (Opset(node) >= 16 || attrs.Has("coordinate_transformation_mode"));
  if (!RequireRank(b, x, 4, 4, "the input") ||
      !RequireExtent(b, ratio, 0, "sampling_ratio") ||
      !RequireExtent(b, bins[0], 1, "output_height") ||
      !RequireExtent(b, bins[1], 1, "output_width") ||
      !RequireShape(b, boxes, {regions, 4}, "the regions") ||
      !RequireShape(b, node.input(2), {regions}, "batch_indices")) {
    return {};
  }
  const auto count = [&](int64_t size, int64_t axis) {
    return Along(b, b.Cast(b.Iota(size), x.dtype()), axis, 5);
  };
  // Without a ratio a bin has a sample for each pixel. There is then room for a
  // region a little larger than the image, and spare samples are masked.
  const auto room = [&](int i) {
    return ratio > 0 ? ratio : CeilDiv(x.dim(2 + i), bins[i]) + 1;
  };
  const Shape grid = {regions, bins[0], bins[1], room(0), room(1)};
  Value used = b.Scalar(DType::kBool, 1);
  std::vector<Taps> axes;
  for (int i = 0; i < 2; ++i) {
    Value start = Along(b, b.SliceAxis(boxes, 1, 1 - i, 1), 0, 5);
    Value length =
        b.Sub(Along(b, b.SliceAxis(boxes, 1, 3 - i, 1), 0, 5), start);
    if (!centered) length = b.Max(length, 1);
    Value samples = b.Scalar(x.dtype(), static_cast<double>(ratio));
    if (ratio == 0) {
      Value pixels = b.Max(b.Div(length, static_cast<double>(bins[i])), 0);
      Value whole = b.Cast(b.Neg(b.Floor(b.Neg(pixels))), DType::kI64);
      samples = b.Cast(
          CheckRange(b, whole, 0, room(i) + 1, "number of samples in a bin"),
          x.dtype());
    }
    Value sample = count(room(i), 3 + i);
    used = b.And(used, b.Less(sample, samples));
    Value within = b.Div(b.Add(sample, 0.5), b.Max(samples, 1));
    Value fraction = b.Div(b.Add(count(bins[i], 1 + i), within),
                           static_cast<double>(bins[i]));
    Value at = b.Add(b.Sub(start, centered ? 0.5 : 0), b.Mul(length, fraction));
    at = ToMatrix(b, b.Broadcast(at, grid), 1);
    at = b.Reshape(at, Join({at.shape(), {1}}));
    const auto size = static_cast<double>(x.dim(2 + i));
    const Taps taps = LinearTaps(b, Clamp(b, at, 0, size - 1));
    Value far = b.Or(b.Less(at, -1), b.Greater(at, size));
    axes.push_back({b.Select(far, -1, taps.positions), taps.weights});
  }
  Value images = CheckRange(b, node.input(2), 0, x.dim(0), "batch index");
  Value taps =
      b.Reshape(ReadTaps(b, x, images, axes), Join({grid, {4, x.dim(1)}}));
  used = b.Reshape(used, Join({used.shape(), {1, 1}}));
  Value total = b.ReduceSum(b.Cast(used, x.dtype()), {3, 4});
  Value y =
      averages
          ? b.Div(b.ReduceSum(b.Select(used, taps, 0), {3, 4, 5}),
                  b.Max(total, 1))
          : b.Select(b.Equal(total, 0), 0,
                     b.ReduceMax(b.Select(used, taps, -kInfinity), {3, 4, 5}));
  return b.Cast(b.MoveAxis(DropAxes(b, y, {3, 4, 5}), 3, 1),
                node.input().dtype());
}

// Pools the width and then the height, masking what lies outside each bin.
Value MaxRoiPool(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  Value rois = b.Widen(node.input(1));
  const Ints bins = node.attrs().GetInts("pooled_shape");
  if (!RequireRank(b, x, 4, 4, "the input") ||
      !RequireShape(b, rois, {rois.dim(0), 5}, "the regions") ||
      !Require(b, bins.size() == 2, "pooled_shape must have 2 elements")) {
    return {};
  }
  const auto corner = [&](int64_t column) {
    Value at = b.Mul(Along(b, b.SliceAxis(rois, 1, column, 1), 0, 5),
                     node.attrs().GetFloat("spatial_scale", 1));
    return b.Mul(b.Sign(at), b.Floor(b.Add(b.Abs(at), 0.5)));
  };
  const auto count = [&](int64_t size, int64_t axis) {
    return Along(b, b.Cast(b.Iota(size), rois.dtype()), axis, 5);
  };
  Value images =
      b.Cast(DropAxes(b, b.SliceAxis(rois, 1, 0, 1), {1}), DType::kI64);
  Value y = b.Gather(x, CheckRange(b, images, 0, x.dim(0), "batch index"), 0);
  for (const int i : {1, 0}) {
    const int axis = 2 + i;
    Value start = corner(2 - i);
    Value length = b.Max(b.Add(b.Sub(corner(4 - i), start), 1), 1);
    Value step = b.Div(length, static_cast<double>(bins[i]));
    Value bin = count(bins[i], axis);
    Value offset = b.Sub(count(x.dim(axis), axis + 1), start);
    Value inside = b.And(b.GreaterEqual(offset, b.Floor(b.Mul(bin, step))),
                         b.Less(offset, b.Mul(b.Add(bin, 1), step)));
    Value spread = b.Reshape(y, Join({Dims(y, 0, axis), {1}, Dims(y, axis)}));
    y = DropAxes(b,
                 b.ReduceMax(b.Select(inside, spread, -kInfinity), {axis + 1}),
                 {axis + 1});
  }
  return b.Select(b.Equal(y, -kInfinity), 0, y);
}

}  // namespace

OnnxOps SamplingOps() {
  return {
      {"AffineGrid", {2}, "align_corners:int?", AffineGrid},
      {"DeformConv",
       {3, 5},
       "dilations:ints? group:int? kernel_shape:ints? offset_group:int? "
       "pads:ints? strides:ints?",
       DeformConv},
      {"GridSample",
       {2},
       "align_corners:int? mode:string? padding_mode:string?",
       GridSample},
      {"MaxRoiPool", {2}, "pooled_shape:ints spatial_scale:float?", MaxRoiPool},
      {"RoiAlign",
       {3},
       "coordinate_transformation_mode:string? mode:string? output_height:int? "
       "output_width:int? sampling_ratio:int? spatial_scale:float?",
       RoiAlign},
  };
}

}  // namespace benday::onnx_ops
