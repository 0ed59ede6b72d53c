// Rules for reshapes, transposes and broadcasts. Transposes and broadcasts move
// later, until they meet one another or an op that absorbs them.

#include <algorithm>
#include <cstdint>
#include <set>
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

// The fewest axes from which both shapes come by joining neighbours. Empty if
// there are none, as for [2,3] and [3,2].
Shape CommonAxes(const Shape& a, const Shape& b) {
  std::set<int64_t> cuts;
  for (const Shape* shape : {&a, &b}) {
    int64_t before = 1;
    for (const int64_t size : *shape) cuts.insert(before *= size);
  }
  Shape common;
  int64_t last = 1;
  for (const int64_t cut : cuts) {
    if (cut % last != 0) return {};
    if (cut > last) common.push_back(cut / last);
    last = cut;
  }
  return common;
}

// The axes of `common`, once those of `shape` that they make up take `order`.
Ints CommonOrder(const Shape& common, const Shape& shape, const Ints& order) {
  std::vector<Ints> parts(shape.size());
  int64_t next = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (int64_t size = 1; size < shape[axis]; size *= common[next++]) {
      parts[axis].push_back(next);
    }
  }
  Ints axes;
  for (const int64_t axis : order) {
    axes.insert(axes.end(), parts[axis].begin(), parts[axis].end());
  }
  return axes;
}

// A reshape splits axes where PyTorch's MultiheadAttention takes its heads out
// of the batch, and joins them where an image becomes tokens.
template <bool kMayJoin>
Value MergeTransposesAcrossReshape(OpBuilder b, const Node& outer) {
  const Node* inner = SourceOf(outer, 0, op::kTranspose, /*sole=*/false);
  if (inner == nullptr || outer.output().size() == 0) return {};
  const Shape& from = inner->output().shape();
  const Shape& to = outer.input().shape();
  const Shape common = CommonAxes(from, to);
  if (common.empty() || common.size() > kMaxRank ||
      (!kMayJoin && common.size() > LongAxes(to).size())) {
    return {};
  }
  const Ints stored =
      CommonOrder(common, from, InversePermutation(PermutationOf(*inner)));
  const Ints perm = Pick(InversePermutation(stored),
                         CommonOrder(common, to, PermutationOf(outer)));
  if (!std::ranges::is_sorted(perm) &&
      SourceOf(outer, 0, op::kTranspose, /*sole=*/true) == nullptr) {
    return {};
  }
  return b.Reshape(
      b.Transpose(b.Reshape(inner->input(), Pick(common, stored)), perm),
      outer.output().shape());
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
  rules.insert(rules.end(),
               {{op::kReshape, MergeReshapes},
                {op::kReshape, ReshapeBeforeBroadcast},
                {op::kReshape, SqueezeBeforeTranspose},
                {op::kReshape, RestackBeforeTranspose},
                {op::kTranspose, MergeTransposes},
                {op::kTranspose, MergeTransposesAcrossReshape<false>},
                {op::kTranspose, TransposeToReshape},
                {op::kTranspose, TransposeBeforeBroadcast},
                {op::kCast, TransposeAfterCast},
                {op::kBroadcast, MergeBroadcasts},
                {op::kMatMul, AbsorbTransposes}});
}

void AddLateLayoutRules(Rules& rules) {
  rules.push_back({op::kTranspose, MergeTransposesAcrossReshape<true>});
}

}  // namespace benday::simplify
