// Ops that pick, place and order elements.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "ops/graphcore/families.h"

namespace benday::graphcore {
namespace {

// A window of the first input, which starts where the second says.
struct Window {
  Ints axes;
  Values positions;  // Along each of the axes.
  Shape shape;
};

Window WindowOf(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const Value offsets = node.input(1);
  const Ints sizes = node.attrs().GetInts("sizes");
  Window window = {.axes = Axes(b, node.attrs().GetInts("axes"), x.rank()),
                   .shape = x.shape()};
  const int64_t count = std::ssize(window.axes);
  if (!Require(b, count > 0 && std::ssize(sizes) == count,
               "it needs some axes, and as many sizes") ||
      !Require(b, IsInteger(offsets.dtype()) && offsets.size() == count,
               "the offsets must be an integer for each of the ", count,
               " axes, not ", offsets.type().ToString())) {
    return {};
  }
  Value starts = b.Reshape(b.Cast(offsets, DType::kI64), {count});
  for (int64_t i = 0; i < count; ++i) {
    const int64_t room = x.dim(window.axes[i]);
    if (!Require(b, sizes[i] >= 0 && sizes[i] <= room, "a window of size ",
                 sizes[i], " does not fit an axis of size ", room)) {
      return {};
    }
    Value start =
        b.Emit(op::kCheckRange, b.SliceAxis(starts, 0, i, 1),
               {{"low", 0}, {"high", room - sizes[i] + 1}, {"what", "offset"}});
    window.positions.push_back(b.Add(b.Iota(sizes[i]), start));
    window.shape[window.axes[i]] = sizes[i];
  }
  return window;
}

// Whether `x` has the window's shape, but for axes of size 1.
bool RequireFit(OpBuilder b, Value x, const Window& window) {
  const auto squeezed = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  return Require(b, squeezed(x.shape()) == squeezed(window.shape),
                 "the third input must have the window's shape ",
                 ShapeToString(window.shape), ", not ",
                 ShapeToString(x.shape()));
}

// A third input lends the result its shape.
Value DynamicSlice(OpBuilder b, const Node& node) {
  const Window window = WindowOf(b, node);
  Value y = node.input(0);
  for (size_t i = 0; i < window.axes.size(); ++i) {
    y = b.Gather(y, window.positions[i], window.axes[i]);
  }
  const Value like = node.input(2);
  return like && RequireFit(b, like, window) ? b.Reshape(y, like.shape()) : y;
}

// `x` has been cut to the window along the axes before `level`.
Value Write(OpBuilder b, Value x, const Window& window, size_t level, Value y,
            std::string_view combine) {
  const Value positions = window.positions[level];
  const int64_t axis = window.axes[level];
  if (level + 1 == window.axes.size()) {
    return b.Scatter(x, positions, y, axis, combine);
  }
  Value part =
      Write(b, b.Gather(x, positions, axis), window, level + 1, y, combine);
  return b.Scatter(x, positions, part, axis, "assign");
}

// Writes the third input, or zeros if there is none.
Value DynamicWrite(OpBuilder b, const Node& node, std::string_view combine) {
  const Value x = node.input(0);
  const Window window = WindowOf(b, node);
  Value y =
      node.input(2) ? node.input(2) : b.Full({x.dtype(), window.shape}, 0);
  if (!RequireFit(b, y, window)) return {};
  return Write(b, x, window, 0, b.Reshape(y, window.shape), combine);
}

// The groups are laid end to end along the axis, so that one gather serves all.
Value GroupedGather(OpBuilder b, const Node& node) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const int64_t groups = node.attrs().GetInt("group_size", 1);
  if (!Require(b,
               data.rank() > 1 && indices.rank() > 0 && data.dim(0) == groups &&
                   indices.dim(0) == groups,
               "the data and the indices must start with an axis of ", groups,
               " groups, and the data must have another")) {
    return {};
  }
  const int64_t given = node.attrs().GetInt("axis");
  const int64_t axis = Axis(b, given < 0 ? given : given - 1, data.rank() - 1);
  const int64_t size = data.dim(axis + 1);
  Shape joined(data.shape().begin() + 1, data.shape().end());
  joined[axis] *= groups;
  Shape column(indices.rank(), 1);
  column[0] = groups;
  Value positions = b.CheckedIndices(indices, size);
  positions = b.Select(b.Less(positions, 0),
                       b.Add(positions, b.IntScalar(size)), positions);
  const Value starts =
      b.Reshape(b.Mul(b.Iota(groups), b.IntScalar(size)), column);
  return b.MoveAxis(b.Gather(b.Reshape(b.MoveAxis(data, 0, axis), joined),
                             b.Add(positions, starts), axis),
                    axis, 0);
}

Value Subsample(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Ints strides = node.attrs().GetInts("strides");
  Require(b, std::ssize(strides) <= x.rank(), "there are ", strides.size(),
          " strides for ", x.rank(), " axes");
  for (int64_t axis = 0; axis < std::ssize(strides); ++axis) {
    const int64_t stride = strides[axis];
    if (!Require(b, stride > 0, "a stride must be positive, not ", stride)) {
      return {};
    }
    if (x.dim(axis) < 2) continue;
    x = b.SliceAxis(x, axis, 0, ((x.dim(axis) - 1) / stride) + 1,
                    std::min(stride, x.dim(axis)));
  }
  return x;
}

Value Reverse(OpBuilder b, const Node& node) {
  Value x = node.input();
  for (int64_t axis : Axes(b, node.attrs().GetInts("dimensions"), x.rank())) {
    const int64_t size = x.dim(axis);
    if (size > 1) x = b.SliceAxis(x, axis, size - 1, size, -1);
  }
  return x;
}

Value Reshape(OpBuilder b, const Node& node) {
  return b.Emit("onnx.Reshape",
                {node.input(), b.IntVector(node.attrs().GetInts("shape"))});
}

// The first `count` elements in order along `axis`, and their i32 positions.
Values Sorted(OpBuilder b, Value x, int64_t axis, int64_t count, bool largest) {
  const Values top =
      b.EmitAll("onnx.TopK", x,
                {{"axis", axis}, {"k", count}, {"largest", int64_t{largest}}});
  return {top.Get(0), b.Cast(top.Get(1), DType::kI32)};
}

Values Sort(OpBuilder b, const Node& node) {
  const Value x = node.input();
  const int64_t axis = Axis(b, node.attrs().GetInt("axis", -1), x.rank());
  return Sorted(b, x, axis, x.dim(axis), node.attrs().GetBool("descending"));
}

// The lower of two middle elements, and its position among the reduced ones.
Values ReduceMedian(OpBuilder b, const Node& node) {
  const Value x = node.input();
  Ints axes =
      Axes(b, node.attrs().GetInts("axes", AllAxes(x.rank())), x.rank());
  std::ranges::sort(axes);
  if (!Require(b, x.size() > 0, "the input must not be empty")) return {};
  Ints perm;
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) {
      perm.push_back(axis);
      shape.push_back(x.dim(axis));
    } else if (node.attrs().GetBool("keepdims", true)) {
      shape.push_back(1);
    }
  }
  perm.insert(perm.end(), axes.begin(), axes.end());
  const int64_t rows = ElementCount(shape);
  const int64_t middle = ((x.size() / rows) - 1) / 2;
  Values outputs =
      Sorted(b, b.Reshape(b.Transpose(x, perm), {rows, x.size() / rows}), 1,
             middle + 1, /*largest=*/false);
  for (Value& y : outputs) y = b.Reshape(b.SliceAxis(y, 1, middle, 1), shape);
  return outputs;
}

// Without initial values, a place that no index names is 0, or 1 for a product.
Value ScatterReduce(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const int64_t axis = Axis(b, node.attrs().GetInt("axis", -1), x.rank());
  std::string reduction = node.attrs().GetString("reduction", "sum");
  if (reduction == "sum") reduction = "add";
  if (!b.ok()) return {};
  Value indices = node.input(1);
  if (indices.rank() == 1) {
    Shape along(x.rank() - axis, 1);
    along[0] = indices.size();
    indices = b.Reshape(indices, along);
  }
  indices = b.Broadcast(indices, x.shape());
  TensorType type = x.type();
  type.shape[axis] = node.attrs().GetInt("axis_size");
  const auto scatter = [&](Value start, const std::string& how) {
    return b.Emit("onnx.ScatterElements", {start, indices, x},
                  {{"axis", axis}, {"reduction", how}});
  };
  if (const Value initial = node.input(2)) {
    Require(b, initial.shape() == type.shape,
            "the initial values must have the shape ",
            ShapeToString(type.shape));
    return scatter(initial, reduction);
  }
  if (reduction != "max" && reduction != "min") {
    return scatter(b.Full(type, reduction == "mul" ? 1 : 0), reduction);
  }
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Value named = b.Emit("onnx.ScatterElements",
                       {b.Full({DType::kBool, type.shape}, 0), indices,
                        b.Full({DType::kBool, x.shape()}, 1)},
                       {{"axis", axis}});
  Value start = b.Full(type, reduction == "max" ? -kInfinity : kInfinity);
  return b.Select(named, scatter(start, reduction), 0);
}

}  // namespace

void AddLayoutOps(Registry& registry) {
  constexpr char kWindow[] = "axes:ints noOverlap:int? sizes:ints";
  const auto writes = [](std::string_view combine) {
    return [=](OpBuilder b, const Node& node) {
      return DynamicWrite(b, node, combine);
    };
  };
  const auto as = [](op::Key key) {
    return [=](OpBuilder b, const Node& node) {
      return b.Emit(key, node.inputs(), node.attrs());
    };
  };
  AddMacro(registry, "DynamicSlice", {2, 3}, kWindow, DynamicSlice);
  AddMacro(registry, "DynamicUpdate", {3}, kWindow, writes("assign"));
  AddMacro(registry, "DynamicAdd", {3}, kWindow, writes("add"));
  AddMacro(registry, "DynamicZero", {2}, kWindow, writes("assign"));
  AddMacro(registry, "DepthToSpace", {1}, "blocksize:int mode:string?",
           as("onnx.DepthToSpace"));
  AddMacro(registry, "Slice", {1}, "axes:ints? ends:ints starts:ints",
           as("onnx.Slice"));
  AddMacro(registry, "GroupedGather", {2}, "axis:int? group_size:int?",
           GroupedGather);
  AddMacro(registry, "ReduceMedian", {1}, "axes:ints? keepdims:int?",
           ReduceMedian);
  AddMacro(registry, "Reshape", {1}, "shape:ints", Reshape);
  AddMacro(registry, "Reverse", {1}, "dimensions:ints", Reverse);
  AddMacro(registry, "ScatterReduce", {2, 3},
           "axis:int? axis_size:int reduction:string?", ScatterReduce);
  AddMacro(registry, "Sort", {1}, "axis:int? descending:int? stable:int?",
           Sort);
  AddMacro(registry, "Subsample", {1}, "strides:ints", Subsample);
}

}  // namespace benday::graphcore
