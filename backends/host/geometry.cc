#include "backends/host/geometry.h"

#include <cstdint>
#include <vector>

#include "backends/host/strided.h"
#include "core/base/tensor_type.h"
#include "core/ir/graph.h"

namespace benday::host {
namespace {

// Where the node's "starts" and "steps" put `part` within `whole`.
Strided Window(const Node& node, const Shape& part, const Shape& whole) {
  const Ints starts = node.attrs().GetInts("starts");
  const Ints steps = node.attrs().GetInts("steps", Ints(whole.size(), 1));
  Ints strides = RowMajorStrides(whole);
  if (ElementCount(part) == 0) return {part, strides};
  int64_t base = 0;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    base += starts[axis] * strides[axis];
    // A step that is never taken may be large enough to overflow.
    if (part[axis] > 1) strides[axis] *= steps[axis];
  }
  return {part, strides, base};
}

Shape BatchShape(Value matrices) {
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

}  // namespace

Strided BroadcastSource(const Node& broadcast) {
  return Strided::Broadcast(broadcast.input().shape(),
                            broadcast.output().shape());
}

Strided TransposeSource(const Node& transpose) {
  const Ints dense = RowMajorStrides(transpose.input().shape());
  Ints strides;
  for (int64_t axis : transpose.attrs().GetInts("perm")) {
    strides.push_back(dense[axis]);
  }
  return {transpose.output().shape(), strides};
}

Strided SliceSource(const Node& slice) {
  return Window(slice, slice.output().shape(), slice.input().shape());
}

Strided UnsliceTarget(const Node& unslice) {
  return Window(unslice, unslice.inputs().back().shape(),
                unslice.output().shape());
}

std::vector<Strided> ConcatTargets(const Node& concat) {
  const int64_t axis = concat.attrs().GetInt("axis");
  const Ints strides = RowMajorStrides(concat.output().shape());
  std::vector<Strided> targets;
  int64_t start = 0;
  for (Value part : concat.inputs()) {
    targets.emplace_back(part.shape(), strides, start * strides[axis]);
    start += part.dim(axis);
  }
  return targets;
}

IndexedGeometry::IndexedGeometry(const Node& node)
    : indices(node.input(1).size()) {
  const Value x = node.input(0);
  const int64_t axis = node.attrs().GetInt("axis");
  rows = x.dim(axis);
  for (int64_t i = 0; i < axis; ++i) outer *= x.dim(i);
  for (int64_t i = axis + 1; i < x.rank(); ++i) inner *= x.dim(i);
}

ReduceGeometry ReduceGeometryOf(const Node& reduce) {
  const Value x = reduce.input();
  Shape reduced(x.rank(), 1);
  for (int64_t axis : reduce.attrs().GetInts("axes")) {
    reduced[axis] = x.dim(axis);
  }
  const Ints strides = RowMajorStrides(x.shape());
  return {Strided(reduce.output().shape(), strides), Strided(reduced, strides)};
}

MatMulGeometry::MatMulGeometry(const Node& matmul)
    : transpose_a(matmul.attrs().GetBool("transpose_a")),
      transpose_b(matmul.attrs().GetBool("transpose_b")),
      m(matmul.output().dim(-2)),
      k(matmul.input(0).dim(transpose_a ? -2 : -1)),
      n(matmul.output().dim(-1)),
      a_matrix(Strided::Broadcast(BatchShape(matmul.input(0)),
                                  BatchShape(matmul.output()))),
      b_matrix(Strided::Broadcast(BatchShape(matmul.input(1)),
                                  BatchShape(matmul.output()))) {}

}  // namespace benday::host
