// Ops that rearrange elements in a way that is known at compile time.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/rounding.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

Value Identity(OpBuilder /*b*/, const Node& node) { return node.input(); }

Value Reshape(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Shape asked = IntsFrom(b, node, 1, "the shape");
  Shape shape = asked;
  bool valid = std::ranges::count(shape, -1) <= 1;
  if (!node.attrs().GetBool("allowzero")) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] != 0) continue;
      valid = valid && axis < x.rank();
      shape[axis] = x.dim(axis);
    }
  }
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    const int64_t others = ElementCount(shape);
    valid = valid && others > 0;
    if (valid) *free = x.size() / others;
  }
  if (!valid || ElementCount(shape) != x.size()) {
    return b.Fail("cannot reshape ", ShapeToString(x.shape()), " to ",
                  ShapeToString(asked));
  }
  return b.Reshape(x, shape);
}

Value Flatten(OpBuilder b, const Node& node) {
  Value x = node.input();
  const bool at_end = node.attrs().GetInt("axis", 1) == x.rank();
  return ToMatrix(b, x, at_end ? x.rank() : AxisOf(b, node, 1));
}

Value Squeeze(OpBuilder b, const Node& node) {
  Value x = node.input();
  Ints axes = Axes(b, IntsFrom(b, node, 1, "axes"), x.rank());
  if (axes.empty()) {
    axes = AllAxes(x.rank());
    std::erase_if(axes, [&](int64_t axis) { return x.dim(axis) != 1; });
  }
  for (int64_t axis : axes) {
    Require(b, x.dim(axis) == 1, "cannot squeeze axis ", axis, " of shape ",
            ShapeToString(x.shape()), ", because its size is not 1");
  }
  return DropAxes(b, x, axes);
}

Value Unsqueeze(OpBuilder b, const Node& node) {
  Value x = node.input();
  Require(b, node.input(1) || node.attrs().Has("axes"), "needs axes");
  const Ints given = IntsFrom(b, node, 1, "axes");
  if (std::ssize(given) > kMaxRank) return b.Fail("there are too many axes");
  Ints axes = Axes(b, given, x.rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return b.Reshape(x, shape);
}

Value Transpose(OpBuilder b, const Node& node) {
  Value x = node.input();
  Ints reversed = AllAxes(x.rank());
  std::ranges::reverse(reversed);
  return b.Transpose(x,
                     Axes(b, node.attrs().GetInts("perm", reversed), x.rank()));
}

Value Expand(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Shape asked = IntsFrom(b, node, 1, "the shape");
  const std::optional<Shape> shape = BroadcastShapes(x.shape(), asked);
  if (!shape) {
    return b.Fail("cannot expand ", ShapeToString(x.shape()), " to ",
                  ShapeToString(asked));
  }
  return b.Broadcast(x, *shape);
}

Value Tile(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Ints repeats = IntsFrom(b, node, 1, "repeats");
  if (!Require(b, std::ssize(repeats) == x.rank(), "needs ", x.rank(),
               " repeats, not ", repeats.size())) {
    return {};
  }
  for (int64_t axis = 0; axis < std::ssize(repeats); ++axis) {
    if (repeats[axis] == 1) continue;
    // Other axes stay if there is room, so that slices can move through.
    const Value rows = x.rank() < kMaxRank ? x : ToMatrix(b, x, axis);
    const int64_t place = x.rank() < kMaxRank ? axis : 1;
    const Shape single = Join({Dims(rows, 0, place), {1}, Dims(rows, place)});
    Value copies = b.Broadcast(b.Reshape(rows, single),
                               WithDim(single, place, repeats[axis]));
    if (!b.ok()) return {};
    x = b.Reshape(copies,
                  WithDim(x.shape(), axis, x.dim(axis) * repeats[axis]));
  }
  return x;
}

Value Concat(OpBuilder b, const Node& node) {
  // Exporters start a list with an empty vector, whatever the rank of the rest.
  Values parts = node.inputs();
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  if (parts.empty()) parts = node.inputs();
  return b.Concat(parts, Axis(b, node.attrs().GetInt("axis"), parts[0].rank()));
}

Values Split(OpBuilder b, const Node& node) {
  Value x = node.input();
  const int64_t axis = AxisOf(b, node, 0);
  const int64_t total = x.dim(axis);
  const int64_t count = OutputCount(node);
  Ints sizes = IntsFrom(b, node, 1, "split");
  if (!Require(b, node.attrs().GetInt("num_outputs", count) == count,
               "num_outputs must be the number of outputs, ", count) ||
      !RequireExtent(b, count, 1, "the number of outputs")) {
    return {};
  }
  if (sizes.empty()) {
    const int64_t chunk = CeilDiv(total, count);
    for (int64_t i = 0; i < count; ++i) {
      sizes.push_back(std::clamp<int64_t>(total - (i * chunk), 0, chunk));
    }
  }
  return SplitAxis(b, x, axis, sizes);
}

Value Slice(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Ints firsts = IntsFrom(b, node, 1, "starts");
  const Ints ends = IntsFrom(b, node, 2, "ends");
  Ints axes = IntsFrom(b, node, 3, "axes");
  Ints strides = IntsFrom(b, node, 4, "steps");
  if (axes.empty()) axes = AllAxes(static_cast<int>(firsts.size()));
  if (strides.empty()) strides.assign(firsts.size(), 1);
  axes = Axes(b, axes, x.rank());
  if (!Require(b,
               ends.size() == firsts.size() && axes.size() == firsts.size() &&
                   strides.size() == firsts.size(),
               "starts, ends, axes and steps must be equally long") ||
      !Require(b, std::ranges::count(strides, 0) == 0,
               "a step must not be zero")) {
    return {};
  }
  Ints starts(x.rank(), 0);
  Ints sizes = x.shape();
  Ints steps(x.rank(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t dim = x.dim(axes[i]);
    if (dim == 0) continue;
    const int64_t step = std::clamp(strides[i], -dim, dim);
    const auto place = [&](int64_t index, int64_t lowest) {
      return std::clamp(index < 0 ? index + dim : index, lowest,
                        step > 0 ? dim : dim - 1);
    };
    const int64_t start = place(firsts[i], 0);
    const int64_t end = place(ends[i], step > 0 ? 0 : -1);
    const int64_t size = std::max<int64_t>(
        step > 0 ? CeilDiv(end - start, step) : CeilDiv(start - end, -step), 0);
    sizes[axes[i]] = size;
    starts[axes[i]] = size > 0 ? start : 0;
    steps[axes[i]] = size > 1 ? step : 1;
  }
  return b.Slice(x, starts, sizes, steps);
}

// Fills a border with elements of x itself.
Value ExtendAxis(OpBuilder b, Value x, int64_t axis, int64_t before,
                 int64_t after, std::string_view mode) {
  const int64_t size = x.dim(axis);
  if (size == 0) return b.Fail("cannot extend an empty axis by ", mode);
  const auto last = static_cast<double>(size - 1);
  Value source = b.Sub(b.Iota(before + size + after), b.IntScalar(before));
  if (mode == "edge" || size == 1) {
    source = Clamp(b, source, 0, last);
  } else if (mode == "wrap") {
    source = FloorMod(b, source, last + 1);
  } else {
    source = b.Sub(last, b.Abs(b.Sub(FloorMod(b, source, 2 * last), last)));
  }
  return b.Gather(x, source, axis);
}

// `pads` holds the amounts before each of `axes`, and then those after.
// Negative ones crop. A null `fill` is zero.
Value PadAxes(OpBuilder b, Value x, const Ints& axes, const Ints& pads,
              std::string_view mode, Value fill) {
  if (!Require(b, pads.size() == 2 * axes.size(), "needs ", 2 * axes.size(),
               " pads, not ", pads.size())) {
    return {};
  }
  Ints starts(x.rank(), 0);
  Shape shape = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    int64_t before = pads[i];
    int64_t after = pads[axes.size() + i];
    if (!RequireExtent(b, before, -x.dim(axis), "a pad") ||
        !RequireExtent(b, after, -x.dim(axis), "a pad")) {
      return {};
    }
    shape[axis] += before + after;
    const int64_t first = std::max<int64_t>(-before, 0);
    x = b.SliceAxis(x, axis, first,
                    x.dim(axis) - first + std::min<int64_t>(after, 0));
    before = std::max<int64_t>(before, 0);
    after = std::max<int64_t>(after, 0);
    if (before == 0 && after == 0) continue;
    if (mode != "constant") {
      x = ExtendAxis(b, x, axis, before, after, mode);
    } else if (fill) {
      x = PadAxis(b, x, axis, before, after, fill);
    } else {
      starts[axis] = before;
    }
  }
  return b.Unslice(x, starts, shape);
}

Ints AxesOrAll(OpBuilder b, const Node& node, int input) {
  const int rank = node.input().rank();
  const Ints axes = IntsFrom(b, node, input, "axes");
  return axes.empty() ? AllAxes(rank) : Axes(b, axes, rank);
}

Value Pad(OpBuilder b, const Node& node) {
  Value x = node.input();
  Value fill =
      InputOr(b, node, 2, "value").size() > 0 ? node.input(2) : Value();
  if (!fill) fill = b.Scalar(x.dtype(), node.attrs().GetFloat("value"));
  Require(b, fill.size() == 1, "the constant value must be a scalar");
  fill = fill.scalar() == 0 ? Value() : b.Reshape(fill, {});
  const Ints axes = AxesOrAll(b, node, 3);
  const Ints pads = IntsFrom(b, node, 1, "pads");
  return PadAxes(
      b, x, axes, pads,
      Choice(b, node, "mode", {"constant", "reflect", "edge", "wrap"}), fill);
}

Value CenterCropPad(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Ints axes = AxesOrAll(b, node, 2);
  const Ints sizes = IntsFrom(b, node, 1, "the shape");
  if (!Require(b, sizes.size() == axes.size(), "needs ", axes.size(),
               " sizes, not ", sizes.size())) {
    return {};
  }
  Ints pads(2 * axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!RequireExtent(b, sizes[i], 0, "a size")) return {};
    const int64_t growth = sizes[i] - x.dim(axes[i]);
    pads[i] = growth / 2;
    pads[axes.size() + i] = growth - pads[i];
  }
  return PadAxes(b, x, axes, pads, "constant", {});
}

// One after an error, so that it is safe to divide by.
int64_t BlockSize(OpBuilder b, const Node& node) {
  const int64_t block = node.attrs().GetInt("blocksize");
  RequireRank(b, node.input(), 4, 4, "the input");
  return RequireExtent(b, block, 1, "blocksize") ? block : 1;
}

Value DepthToSpace(OpBuilder b, const Node& node) {
  Value x = node.input();
  const int64_t block = BlockSize(b, node);
  const int64_t depth = x.dim(1) / (block * block);
  const bool depth_last = Choice(b, node, "mode", {"DCR", "CRD"}) == "DCR";
  if (!Require(b, x.dim(1) % (block * block) == 0, "the ", x.dim(1),
               " channels must be a multiple of blocksize squared")) {
    return {};
  }
  const Shape channels =
      depth_last ? Shape{block, block, depth} : Shape{depth, block, block};
  Value blocks =
      b.Transpose(b.Reshape(x, Join({{x.dim(0)}, channels, Dims(x, 2)})),
                  depth_last ? Ints{0, 3, 4, 1, 5, 2} : Ints{0, 1, 4, 2, 5, 3});
  if (!b.ok()) return {};
  return b.Reshape(blocks,
                   {x.dim(0), depth, x.dim(2) * block, x.dim(3) * block});
}

Value SpaceToDepth(OpBuilder b, const Node& node) {
  Value x = node.input();
  const int64_t block = BlockSize(b, node);
  Require(b, x.dim(2) % block == 0 && x.dim(3) % block == 0,
          "the height and width of ", ShapeToString(x.shape()),
          " must be multiples of blocksize");
  const int64_t height = x.dim(2) / block;
  const int64_t width = x.dim(3) / block;
  Value blocks = b.Transpose(
      b.Reshape(x, {x.dim(0), x.dim(1), height, block, width, block}),
      {0, 3, 5, 1, 2, 4});
  if (!b.ok()) return {};
  return b.Reshape(blocks, {x.dim(0), x.dim(1) * block * block, height, width});
}

Value Trilu(OpBuilder b, const Node& node) {
  Value x = node.input();
  if (!RequireRank(b, x, 2, kMaxRank, "the input") ||
      !Require(b, node.input(1).size() == 1, "k must be a scalar")) {
    return {};
  }
  Value k = node.input(1) ? b.Reshape(node.input(1), {}) : b.IntScalar(0);
  Value diagonal = b.Sub(b.Iota(x.dim(-1)), Along(b, b.Iota(x.dim(-2)), 0, 2));
  Value kept = node.attrs().GetBool("upper", true) ? b.GreaterEqual(diagonal, k)
                                                   : b.LessEqual(diagonal, k);
  return b.Select(kept, x, 0);
}

}  // namespace

OnnxOps LayoutOps() {
  return {
      {"CenterCropPad", {2}, "axes:ints?", CenterCropPad},
      {"Concat", {1, kVariadic}, "axis:int", Concat},
      {"DepthToSpace", {1}, "blocksize:int mode:string?", DepthToSpace},
      {"Expand", {2}, "", Expand},
      {"Flatten", {1}, "axis:int?", Flatten},
      {"Identity", {1}, "", Identity},
      {"Pad", {1, 4}, "mode:string? pads:ints? value:float?", Pad},
      {"Reshape", {2}, "allowzero:int?", Reshape},
      {"Slice", {1, 5}, "axes:ints? ends:ints? starts:ints?", Slice},
      {"SpaceToDepth", {1}, "blocksize:int", SpaceToDepth},
      {"Split", {1, 2}, "axis:int? num_outputs:int? split:ints?", Split},
      {"Squeeze", {1, 2}, "axes:ints?", Squeeze},
      {"Tile", {2}, "", Tile},
      {"Transpose", {1}, "perm:ints?", Transpose},
      {"Trilu", {1, 2}, "upper:int?", Trilu},
      {"Unsqueeze", {1, 2}, "axes:ints?", Unsqueeze},
  };
}

}  // namespace benday::onnx_ops
