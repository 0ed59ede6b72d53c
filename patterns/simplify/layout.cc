// Rules for reshapes, transposes and broadcasts. Transposes and broadcasts move
// later, until they meet one another or an op that absorbs them.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/simplify/rules.h"

namespace benday::simplify {
namespace {

Ints PermutationOf(const Node& transpose) {
  return transpose.attrs().GetInts("perm");
}

bool TransposesMatrices(const Node* node) {
  return node != nullptr && node->output().rank() >= 2 &&
         PermutationOf(*node) == SwapLastTwo(node->output().rank());
}

Ints Pick(const Ints& values, const Ints& positions) {
  Ints picked;
  for (const int64_t position : positions) picked.push_back(values[position]);
  return picked;
}

// The axes that do not have size 1.
Ints LongAxes(const Shape& shape) {
  Ints axes = AllAxes(static_cast<int>(shape.size()));
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return axes;
}

bool DifferOnlyInOnes(const Shape& a, const Shape& b) {
  return Pick(a, LongAxes(a)) == Pick(b, LongAxes(b));
}

Value MergeReshapes(OpBuilder b, const Node& outer) {
  const Shape& shape = outer.output().shape();
  if (outer.input().shape() == shape) return outer.input();
  const Node* inner = outer.ProducerOf(0, op::kReshape);
  return inner != nullptr ? b.Reshape(inner->input(), shape) : Value();
}

Value ReshapeBeforeBroadcast(OpBuilder b, const Node& reshape) {
  const Node* broadcast = reshape.ProducerOf(0, op::kBroadcast);
  if (broadcast == nullptr) return {};
  const Value x = broadcast->input();
  const Shape& from = reshape.input().shape();
  const Shape& to = reshape.output().shape();
  if (x.size() == 1) return b.Broadcast(b.Reshape(x, {}), to);
  if (!DifferOnlyInOnes(from, to)) return {};
  const Ints from_axes = LongAxes(from);
  const Ints to_axes = LongAxes(to);
  Shape small(to.size(), 1);
  for (size_t i = 0; i < to_axes.size(); ++i) {
    small[to_axes[i]] = x.dim(from_axes[i] - std::ssize(from));
  }
  return b.Broadcast(b.Reshape(x, small), to);
}

// For a reshape that only adds and removes axes of size 1.
Value SqueezeBeforeTranspose(OpBuilder b, const Node& reshape) {
  const Node* transpose = SoleProducer(reshape, 0, op::kTranspose);
  const Shape& to = reshape.output().shape();
  if (transpose == nullptr || !DifferOnlyInOnes(reshape.input().shape(), to)) {
    return {};
  }
  // The long axes keep the places that they have in `to`, and trade them.
  const Ints places = LongAxes(to);
  const Ints sources =
      Pick(PermutationOf(*transpose), LongAxes(reshape.input().shape()));
  Shape shape = to;
  Ints perm = AllAxes(static_cast<int>(to.size()));
  for (size_t i = 0; i < places.size(); ++i) {
    const int64_t earlier = std::ranges::count_if(
        sources, [&](int64_t source) { return source < sources[i]; });
    perm[places[i]] = places[earlier];
    shape[places[earlier]] = to[places[i]];
  }
  return b.Transpose(b.Reshape(transpose->input(), shape), perm);
}

// For a reshape of the axes in front of a stack of transposed matrices.
Value RestackBeforeTranspose(OpBuilder b, const Node& reshape) {
  const Node* transpose = SoleProducer(reshape, 0, op::kTranspose);
  const Value x = reshape.input();
  const Value y = reshape.output();
  if (!TransposesMatrices(transpose) || y.rank() < 2 ||
      y.dim(-1) != x.dim(-1) || y.dim(-2) != x.dim(-2)) {
    return {};
  }
  const Ints swap = SwapLastTwo(y.rank());
  return b.Transpose(b.Reshape(transpose->input(), Pick(y.shape(), swap)),
                     swap);
}

Value MergeTransposes(OpBuilder b, const Node& outer) {
  const Node* inner = outer.ProducerOf(0, op::kTranspose);
  if (inner == nullptr) return {};
  return b.Transpose(inner->input(),
                     Pick(PermutationOf(*inner), PermutationOf(outer)));
}

// For each axis of `from`, those of `to` that it is split into. Empty if the
// reshape joins any.
std::vector<Ints> SplitsOf(const Shape& from, const Shape& to) {
  std::vector<Ints> splits(from.size());
  size_t next = 0;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    int64_t size = 1;
    while (next < to.size() && (size < from[axis] || to[next] == 1)) {
      size *= to[next];
      splits[axis].push_back(static_cast<int64_t>(next++));
    }
    if (size != from[axis]) return {};
  }
  return splits;
}

// As where PyTorch's MultiheadAttention takes its heads out of the batch.
Value MergeTransposesAcrossSplit(OpBuilder b, const Node& outer) {
  const Node* reshape = SoleProducer(outer, 0, op::kReshape);
  const Node* inner =
      reshape != nullptr ? SoleProducer(*reshape, 0, op::kTranspose) : nullptr;
  if (inner == nullptr || outer.output().size() == 0) return {};
  const Shape& split = reshape->output().shape();
  const std::vector<Ints> splits = SplitsOf(inner->output().shape(), split);
  if (splits.empty()) return {};
  const Ints first = PermutationOf(*inner);
  Shape shape;
  Ints places(split.size());  // In `shape`.
  for (const int64_t source : AllAxes(inner->input().rank())) {
    for (const int64_t axis :
         splits[std::ranges::find(first, source) - first.begin()]) {
      places[axis] = std::ssize(shape);
      shape.push_back(split[axis]);
    }
  }
  return b.Transpose(b.Reshape(inner->input(), shape),
                     Pick(places, PermutationOf(outer)));
}

// A transpose that keeps the order of the long axes moves no element.
Value TransposeToReshape(OpBuilder b, const Node& node) {
  const Shape& shape = node.output().shape();
  if (!std::ranges::is_sorted(Pick(PermutationOf(node), LongAxes(shape)))) {
    return {};
  }
  return b.Reshape(node.input(), shape);
}

// So that a product can absorb the transpose, and read the weight as it is.
Value TransposeAfterCast(OpBuilder b, const Node& cast) {
  const Node* transpose = cast.ProducerOf(0, op::kTranspose);
  if (transpose == nullptr || !transpose->input().is(VariableKind::kFrozen))
    return {};
  return b.Transpose(b.builder().Clone(cast, transpose->input()).Get(0),
                     PermutationOf(*transpose));
}

Value TransposeBeforeBroadcast(OpBuilder b, const Node& node) {
  const Node* broadcast = node.ProducerOf(0, op::kBroadcast);
  if (broadcast == nullptr) return {};
  Value x = WithRank(b, broadcast->input(), node.output().rank());
  return b.Broadcast(b.Transpose(x, PermutationOf(node)),
                     node.output().shape());
}

Value MergeBroadcasts(OpBuilder b, const Node& outer) {
  const Value y = outer.output();
  if (outer.input().size() == y.size() && y.size() > 0) {
    return b.Reshape(outer.input(), y.shape());
  }
  const Node* inner = outer.ProducerOf(0, op::kBroadcast);
  return inner != nullptr ? b.Broadcast(inner->input(), y.shape()) : Value();
}

Value AbsorbTransposes(OpBuilder b, const Node& matmul) {
  const Node* left = matmul.ProducerOf(0, op::kTranspose);
  const Node* right = matmul.ProducerOf(1, op::kTranspose);
  const bool absorb_left = TransposesMatrices(left);
  const bool absorb_right = TransposesMatrices(right);
  if (!absorb_left && !absorb_right) return {};
  return b.MatMul(absorb_left ? left->input() : matmul.input(0),
                  absorb_right ? right->input() : matmul.input(1),
                  matmul.attrs().GetBool("transpose_a") != absorb_left,
                  matmul.attrs().GetBool("transpose_b") != absorb_right);
}

}  // namespace

void AddLayoutRules(Rules& rules) {
  rules.insert(rules.end(), {{op::kReshape, MergeReshapes},
                             {op::kReshape, ReshapeBeforeBroadcast},
                             {op::kReshape, SqueezeBeforeTranspose},
                             {op::kReshape, RestackBeforeTranspose},
                             {op::kTranspose, MergeTransposes},
                             {op::kTranspose, MergeTransposesAcrossSplit},
                             {op::kTranspose, TransposeToReshape},
                             {op::kTranspose, TransposeBeforeBroadcast},
                             {op::kCast, TransposeAfterCast},
                             {op::kBroadcast, MergeBroadcasts},
                             {op::kMatMul, AbsorbTransposes}});
}

}  // namespace benday::simplify
