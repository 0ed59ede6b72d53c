// Reductions, and running sums and products.

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

// Keeps the axes, with size 1. With no axes it is elementwise.
using Reducer = Value (*)(OpBuilder, Value, const Ints&);

Value Sum(OpBuilder b, Value x, const Ints& axes) {
  return b.ReduceSum(x, axes);
}

Value Mean(OpBuilder b, Value x, const Ints& axes) {
  return b.ReduceMean(x, axes);
}

Value Prod(OpBuilder b, Value x, const Ints& axes) {
  return b.Reduce(op::kReduceProd, x, axes);
}

Value Max(OpBuilder b, Value x, const Ints& axes) {
  return b.ReduceMax(x, axes);
}

Value Min(OpBuilder b, Value x, const Ints& axes) {
  return b.Reduce(op::kReduceMin, x, axes);
}

Value L1(OpBuilder b, Value x, const Ints& axes) {
  return b.ReduceSum(b.Abs(x), axes);
}

Value SumSquare(OpBuilder b, Value x, const Ints& axes) {
  return b.ReduceSum(b.Square(b.Widen(x)), axes);
}

Value L2(OpBuilder b, Value x, const Ints& axes) {
  return Root(b, SumSquare(b, AsReal(b, x), axes), 2);
}

Value LogSum(OpBuilder b, Value x, const Ints& axes) {
  return b.Log(b.ReduceSum(AsReal(b, x), axes));
}

Value LogSumExp(OpBuilder b, Value x, const Ints& axes) {
  x = AsReal(b, x);
  Value peak = b.ReduceMax(b.StopGradient(x), axes);
  Value shift = b.Select(b.Less(b.Abs(peak), kInfinity), peak, 0);
  return b.Add(b.Log(b.ReduceSum(b.Exp(b.Sub(x, shift)), axes)), shift);
}

Value KeepOrDrop(OpBuilder b, const Node& node, Value y, const Ints& axes) {
  return node.attrs().GetBool("keepdims", true) ? y : DropAxes(b, y, axes);
}

OnnxOp Reduction(std::string_view type, Reducer reduce) {
  const auto rule = [reduce](OpBuilder b, const Node& node) {
    Value x = node.input();
    Ints axes = Axes(b, IntsFrom(b, node, 1, "axes"), x.rank());
    if (axes.empty() && !node.attrs().GetBool("noop_with_empty_axes")) {
      axes = AllAxes(x.rank());
    }
    std::ranges::sort(axes);
    return KeepOrDrop(b, node, b.Cast(reduce(b, x, axes), x.dtype()), axes);
  };
  return {
      type, {1, 2}, "axes:ints? keepdims:int? noop_with_empty_axes:int?", rule};
}

OnnxOp ArgReduction(std::string_view type, bool largest) {
  const auto rule = [largest](OpBuilder b, const Node& node) {
    Value x = node.input();
    const int64_t axis = AxisOf(b, node, 0);
    Require(b, x.dim(axis) > 0, "the axis must not be empty");
    const bool last = node.attrs().GetBool("select_last_index");
    return KeepOrDrop(b, node, ArgExtreme(b, x, axis, largest, last), {axis});
  };
  return {type, {1}, "axis:int? keepdims:int? select_last_index:int?", rule};
}

OnnxOp Cumulative(std::string_view type, op::Key key) {
  const auto rule = [key](OpBuilder b, const Node& node) {
    Value x = node.input();
    const int64_t axis =
        Axis(b, KnownInt(b, node.input(1), "the axis"), x.rank());
    const int64_t size = x.dim(axis);
    if (size == 0) return x;
    const auto orient = [&](Value value) {
      return node.attrs().GetBool("reverse") ? Flip(b, value, axis) : value;
    };
    Value y = orient(b.Widen(x));
    if (node.attrs().GetBool("exclusive")) {
      Value neutral = b.Scalar(y.dtype(), key == op::kMul ? 1 : 0);
      y = PadAxis(b, b.SliceAxis(y, axis, 0, size - 1), axis, 1, 0, neutral);
    }
    return b.Cast(orient(Accumulate(b, key, y, axis)), x.dtype());
  };
  return {type, {2}, "exclusive:int? reverse:int?", rule};
}

}  // namespace

OnnxOps ReductionOps() {
  return {
      ArgReduction("ArgMax", /*largest=*/true),
      ArgReduction("ArgMin", /*largest=*/false),
      Cumulative("CumProd", op::kMul),
      Cumulative("CumSum", op::kAdd),
      Reduction("ReduceL1", L1),
      Reduction("ReduceL2", L2),
      Reduction("ReduceLogSum", LogSum),
      Reduction("ReduceLogSumExp", LogSumExp),
      Reduction("ReduceMax", Max),
      Reduction("ReduceMean", Mean),
      Reduction("ReduceMin", Min),
      Reduction("ReduceProd", Prod),
      Reduction("ReduceSum", Sum),
      Reduction("ReduceSumSquare", SumSquare),
  };
}

}  // namespace benday::onnx_ops
