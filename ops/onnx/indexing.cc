// Ops that read or write at positions that data gives.

#include <cstdint>
#include <string>
#include <string_view>

#include "ops/composites/vocabulary.h"
#include "ops/onnx/rule.h"
#include "ops/ordering/vocabulary.h"

namespace benday::onnx_ops {
namespace {

// The positions that `indices` give. Exporters expand them to the shape of the
// result, which is undone for the arithmetic.
Value ExpandedPositions(OpBuilder b, Value indices, int64_t size) {
  const Node* expansion = indices.producer();
  if (expansion == nullptr || !expansion->is(op::kBroadcast) ||
      indices.size() == 0) {
    return Positions(b, indices, size);
  }
  return b.Broadcast(Positions(b, expansion->input(), size), indices.shape());
}

// With the same rank.
Value Unexpanded(OpBuilder b, Value x) {
  const Node* expansion = x ? x.producer() : nullptr;
  if (expansion == nullptr || !expansion->is(op::kBroadcast)) return x;
  const Value source = expansion->input();
  return b.Reshape(source,
                   Join({Shape(x.rank() - source.rank(), 1), source.shape()}));
}

// `data` with the axes that are addressed merged into one, and positions along
// that.
struct Rows {
  Value table;
  Value positions;
};

// For the elements that `positions` picks along `axis`, each at its own place
// along the other axes. The last axes move whole if the positions repeat along
// them.
Rows RowsOfElements(OpBuilder b, Value data, Value positions, int64_t axis) {
  int rank = data.rank();
  if (!RequireRank(b, positions, rank, rank, "the indices")) return {};
  const Shape shape = positions.shape();
  const Value distinct = Unexpanded(b, positions);
  while (rank - 1 > axis && distinct.dim(rank - 1) == 1 &&
         positions.dim(rank - 1) == data.dim(rank - 1)) {
    --rank;
  }
  positions = b.Broadcast(b.Reshape(distinct, Dims(distinct, 0, rank)),
                          Dims(positions, 0, rank));
  const Shape addressed = Dims(data, 0, rank);
  const Ints strides = RowMajorStrides(addressed);
  Value offsets = b.Mul(positions, b.IntScalar(strides[axis]));
  for (int64_t other = 0; other < rank; ++other) {
    if (other == axis) continue;
    if (positions.dim(other) > data.dim(other)) {
      b.Fail("indices of shape ", ShapeToString(shape),
             " exceed data of shape ", ShapeToString(data.shape()),
             " along axis ", other);
      return {};
    }
    if (positions.dim(other) == 1) continue;
    Value steps =
        b.Mul(b.Iota(positions.dim(other)), b.IntScalar(strides[other]));
    offsets = b.Add(offsets, Along(b, steps, other, rank));
  }
  return {b.Reshape(data, Join({{ElementCount(addressed)}, Dims(data, rank)})),
          offsets};
}

Value TakeAlong(OpBuilder b, Value data, Value positions, int64_t axis) {
  if (axis + 1 == data.rank() && IsFloat(data.dtype()) &&
      positions.rank() == data.rank() &&
      Dims(positions, 0, axis) == Dims(data, 0, axis)) {
    const Value distinct = Unexpanded(b, positions);
    return b.Emit(op::kTakeFromRows,
                  {data, b.Broadcast(distinct, WithDim(distinct.shape(), axis,
                                                       positions.dim(axis)))});
  }
  const Rows rows = RowsOfElements(b, data, positions, axis);
  return b.Gather(rows.table, rows.positions, 0);
}

Value PutAlong(OpBuilder b, Value data, Value positions, Value updates,
               int64_t axis, std::string_view combine) {
  RequireShape(b, updates, positions.shape(), "the updates");
  const Rows rows = RowsOfElements(b, data, positions, axis);
  return b.Reshape(b.Scatter(rows.table, rows.positions, updates, 0, combine),
                   data.shape());
}

Rows RowsOfTuples(OpBuilder b, Value data, Value indices, int64_t batch_axes) {
  const int64_t depth = indices.dim(-1);
  if (!RequireRank(b, indices, 1, kMaxRank, "the indices") ||
      !Require(b,
               batch_axes >= 0 && batch_axes < indices.rank() &&
                   batch_axes + depth <= data.rank() &&
                   Dims(indices, 0, batch_axes) == Dims(data, 0, batch_axes),
               "indices of shape ", ShapeToString(indices.shape()), " with ",
               batch_axes, " batch axes do not fit data of shape ",
               ShapeToString(data.shape()))) {
    return {};
  }
  const int last = indices.rank() - 1;
  const Shape batch = Dims(data, 0, batch_axes);
  Value row = b.Reshape(b.Iota(ElementCount(batch)),
                        Join({batch, Shape(indices.rank() - batch_axes, 1)}));
  for (int64_t i = 0; i < depth; ++i) {
    const int64_t size = data.dim(batch_axes + i);
    Value position = Positions(b, b.SliceAxis(indices, last, i, 1), size);
    row = b.Add(b.Mul(row, b.IntScalar(size)), position);
  }
  const int64_t rows = ElementCount(Dims(data, 0, batch_axes + depth));
  row = b.Broadcast(row, WithDim(indices.shape(), last, 1));
  return {b.Reshape(data, Join({{rows}, Dims(data, batch_axes + depth)})),
          DropAxes(b, row, {last})};
}

std::string CombineOf(OpBuilder b, const Node& node) {
  const std::string reduction =
      Choice(b, node, "reduction", {"none", "add", "mul", "max", "min"});
  return reduction == "none" ? "assign" : reduction;
}

Value Gather(OpBuilder b, const Node& node) {
  Value data = node.input(0);
  const int64_t axis = AxisOf(b, node, 0);
  return b.Gather(data, b.CheckedIndices(node.input(1), data.dim(axis)), axis);
}

Value GatherElements(OpBuilder b, const Node& node) {
  Value data = node.input(0);
  const int64_t axis = AxisOf(b, node, 0);
  return TakeAlong(b, data, ExpandedPositions(b, node.input(1), data.dim(axis)),
                   axis);
}

Value GatherND(OpBuilder b, const Node& node) {
  const Rows rows = RowsOfTuples(b, node.input(0), node.input(1),
                                 node.attrs().GetInt("batch_dims"));
  return b.Gather(rows.table, rows.positions, 0);
}

Value ScatterElements(OpBuilder b, const Node& node) {
  Value data = node.input(0);
  const int64_t axis = AxisOf(b, node, 0);
  Value positions = ExpandedPositions(b, node.input(1), data.dim(axis));
  Value updates = node.input(2);
  if (node.attrs().GetBool(kPopartAttribute) &&
      updates.rank() == positions.rank()) {
    updates = b.Slice(updates, Ints(updates.rank()), positions.shape());
  }
  return PutAlong(b, data, positions, updates, axis, CombineOf(b, node));
}

Value ScatterND(OpBuilder b, const Node& node) {
  Value data = node.input(0);
  const Rows rows = RowsOfTuples(b, data, node.input(1), 0);
  return b.Reshape(b.Scatter(rows.table, rows.positions, node.input(2), 0,
                             CombineOf(b, node)),
                   data.shape());
}

Value TensorScatter(OpBuilder b, const Node& node) {
  Value cache = node.input(0);
  Value update = node.input(1);
  const int64_t axis = AxisOf(b, node, -2);
  const int64_t room = cache.dim(axis);
  const int64_t length = update.dim(axis);
  const bool circular =
      Choice(b, node, "mode", {"linear", "circular"}) == "circular";
  if (!Require(b, axis > 0, "the axis must not be the batch axis") ||
      !Require(b, length <= room, "the update is longer than the cache") ||
      !RequireShape(b, update, WithDim(cache.shape(), axis, length),
                    "the update") ||
      !RequireShape(b, node.input(2), {cache.dim(0)}, "write_indices")) {
    return {};
  }
  Value first = node.input(2) ? node.input(2) : b.IntScalar(0);
  if (!circular) {
    first = CheckRange(b, first, 0, room - length + 1, "write index");
  }
  Value positions = b.Add(Along(b, first, 0, cache.rank()),
                          Along(b, b.Iota(length), axis, cache.rank()));
  if (circular) positions = FloorMod(b, positions, b.IntScalar(room));
  return PutAlong(b, cache, b.Broadcast(positions, update.shape()), update,
                  axis, "assign");
}

Value ReverseSequence(OpBuilder b, const Node& node) {
  Value x = node.input();
  const int64_t batch = node.attrs().GetInt("batch_axis", 1);
  const int64_t time = node.attrs().GetInt("time_axis", 0);
  if (!RequireRank(b, x, 2, kMaxRank, "the input") ||
      !Require(b, (batch == 0 && time == 1) || (batch == 1 && time == 0),
               "of batch_axis and time_axis, one must be 0 and the other 1") ||
      !RequireShape(b, node.input(1), {x.dim(batch)}, "sequence_lens")) {
    return {};
  }
  Value lengths = Along(
      b, CheckRange(b, node.input(1), 0, x.dim(time) + 1, "sequence length"),
      batch, 2);
  Value step = Along(b, b.Iota(x.dim(time)), time, 2);
  Value source =
      b.Select(b.Less(step, lengths), b.Sub(b.Sub(lengths, 1), step), step);
  Value item = Along(b, b.Iota(x.dim(batch)), batch, 2);
  Value rows = b.Add(b.Mul(time == 0 ? source : item, b.IntScalar(x.dim(1))),
                     time == 0 ? item : source);
  return b.Gather(b.Reshape(x, Join({{x.dim(0) * x.dim(1)}, Dims(x, 2)})), rows,
                  0);
}

// The result is sorted, which also suits a node that does not ask for that.
Values TopK(OpBuilder b, const Node& node) {
  Value x = node.input();
  const int64_t axis = AxisOf(b, node, -1);
  const int64_t last = x.rank() - 1;
  Require(b, InputOr(b, node, 1, "k") || node.attrs().Has("k"), "needs k");
  Attributes attrs = {{"count", node.input(1) ? KnownInt(b, node.input(1), "k")
                                              : node.attrs().GetInt("k")}};
  if (!node.attrs().GetBool("largest", true)) attrs.Set("smallest", 1);
  Value positions = b.MoveAxis(
      b.Emit(op::kTopIndices, {b.MoveAxis(x, axis, last)}, attrs), last, axis);
  return {TakeAlong(b, x, positions, axis), positions};
}

}  // namespace

OnnxOps IndexingOps() {
  return {
      {"Gather", {2}, "axis:int?", Gather},
      {"GatherElements", {2}, "axis:int?", GatherElements},
      {"GatherND", {2}, "batch_dims:int?", GatherND},
      {"ReverseSequence",
       {2},
       "batch_axis:int? time_axis:int?",
       ReverseSequence},
      {"Scatter", {3}, "axis:int? popart:int?", ScatterElements},
      {"ScatterElements",
       {3},
       "axis:int? popart:int? reduction:string?",
       ScatterElements},
      {"ScatterND", {3}, "reduction:string?", ScatterND},
      {"TensorScatter", {2, 3}, "axis:int? mode:string?", TensorScatter},
      {"TopK", {1, 2}, "axis:int? k:int? largest:int? sorted:int?", TopK},
  };
}

}  // namespace benday::onnx_ops
