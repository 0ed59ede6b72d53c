// Rules for slices and gathers, and for the sums of their gradients.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "ops/convolution/vocabulary.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/simplify/rules.h"

namespace benday::simplify {
namespace {

// The elements that a slice reads, or that an unslice writes.
struct Window {
  explicit Window(const Node& node)
      : starts(node.attrs().GetInts("starts")),
        sizes((node.is(op::kSlice) ? node.output() : node.input()).shape()),
        steps(node.attrs().GetInts("steps")) {}

  Value Of(OpBuilder b, Value x) const {
    return b.Slice(x, starts, sizes, steps);
  }

  Ints starts;
  Ints sizes;
  Ints steps;
};

Value MergeSlices(OpBuilder b, const Node& outer) {
  const Node* inner = outer.ProducerOf(0, op::kSlice);
  if (inner == nullptr || outer.output().size() == 0) return {};
  Window window(outer);
  const Window first(*inner);
  for (size_t axis = 0; axis < window.sizes.size(); ++axis) {
    window.starts[axis] =
        first.starts[axis] + first.steps[axis] * window.starts[axis];
    window.steps[axis] =
        window.sizes[axis] == 1 ? 1 : window.steps[axis] * first.steps[axis];
  }
  return window.Of(b, inner->input());
}

Value SliceBeforeBroadcast(OpBuilder b, const Node& slice) {
  const Node* broadcast = slice.ProducerOf(0, op::kBroadcast);
  if (broadcast == nullptr) return {};
  const Value x = WithRank(b, broadcast->input(), slice.output().rank());
  Window window(slice);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != 1) continue;
    window.starts[axis] = 0;
    window.sizes[axis] = window.steps[axis] = 1;
  }
  return b.Broadcast(window.Of(b, x), slice.output().shape());
}

// Splits, as of Q, K and V, go in front of a transpose that only they read.
Value SliceBeforeTranspose(OpBuilder b, const Node& slice) {
  const Node* transpose = slice.ProducerOf(0, op::kTranspose);
  if (transpose == nullptr) return {};
  int64_t read = 0;
  for (const Use& use : slice.input().uses()) {
    if (use.user == nullptr || !use.user->is(op::kSlice)) return {};
    read += use.user->output().size();
  }
  if (read > slice.input().size()) return {};
  const Ints perm = transpose->attrs().GetInts("perm");
  const Window after(slice);
  Window before = after;
  for (size_t axis = 0; axis < perm.size(); ++axis) {
    before.starts[perm[axis]] = after.starts[axis];
    before.sizes[perm[axis]] = after.sizes[axis];
    before.steps[perm[axis]] = after.steps[axis];
  }
  return b.Transpose(before.Of(b, transpose->input()), perm);
}

Value CheckBeforeBroadcast(OpBuilder b, const Node& check) {
  const Node* broadcast = check.ProducerOf(0, op::kBroadcast);
  if (broadcast == nullptr || check.output().size() == 0) return {};
  return b.Broadcast(b.builder().Clone(check, broadcast->input()).Get(0),
                     check.output().shape());
}

// A table of halves is widened only in the rows that are read.
Value PickBeforeCast(OpBuilder b, const Node& pick) {
  const Node* cast = pick.ProducerOf(0, op::kCast);
  if (cast == nullptr || !cast->input().is(VariableKind::kFrozen)) return {};
  Values inputs = pick.inputs();
  inputs[0] = cast->input();
  return b.builder().Clone(*cast, b.builder().Clone(pick, inputs)).Get(0);
}

Value GatherBeforeBroadcast(OpBuilder b, const Node& gather) {
  const Node* broadcast = gather.ProducerOf(1, op::kBroadcast);
  if (broadcast == nullptr) return {};
  Value indices = WithRank(b, broadcast->input(), gather.input(1).rank());
  return b.Broadcast(
      b.Gather(gather.input(0), indices, gather.attrs().GetInt("axis")),
      gather.output().shape());
}

// For constant indices that count up.
Value GatherToSlice(OpBuilder b, const Node& gather) {
  const Tensor* constant = gather.input(1).constant();
  if (constant == nullptr || !constant->has_data() || constant->size() == 0) {
    return {};
  }
  const int64_t axis = gather.attrs().GetInt("axis");
  const int64_t rows = gather.input(0).dim(axis);
  const auto indices = constant->values<int64_t>();
  const int64_t count = constant->size();
  const int64_t start = indices[0] < 0 ? indices[0] + rows : indices[0];
  if (start < 0 || start > rows - count) return {};
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] != indices[0] + i) return {};
  }
  return b.Reshape(b.SliceAxis(gather.input(0), axis, start, count),
                   gather.output().shape());
}

// x + scatter(0, ...) = scatter(x, ...): the gradient of a tied table.
Value ScatterIntoTerm(OpBuilder b, const Node& add) {
  for (const int side : {1, 0}) {
    const Node* scatter = SoleProducer(add, side, op::kScatter);
    const Value term = add.input(1 - side);
    if (scatter != nullptr && SplatOf(scatter->input()) == 0 &&
        scatter->attrs().GetString("combine") == "add" &&
        term.type() == scatter->output().type()) {
      return b.Emit(op::kScatter, {term, scatter->input(1), scatter->input(2)},
                    scatter->attrs());
    }
  }
  return {};
}

// The axis along which `second` starts where `first` ends, if they are alike
// along all others.
std::optional<int64_t> JoiningAxis(const Window& first, const Window& second) {
  const Ints ones(first.steps.size(), 1);
  if (first.steps != ones || second.steps != ones) return std::nullopt;
  for (size_t axis = 0; axis < ones.size(); ++axis) {
    Window expected = first;
    expected.starts[axis] += first.sizes[axis];
    expected.sizes[axis] = second.sizes[axis];
    if (expected.starts == second.starts && expected.sizes == second.sizes) {
      return axis;
    }
  }
  return std::nullopt;
}

// The sum of two unslices that adjoin, or null.
Value Joined(OpBuilder b, const Node* first, const Node* second) {
  if (first == nullptr || second == nullptr ||
      first->output().type() != second->output().type()) {
    return {};
  }
  for (int turn = 0; turn < 2; ++turn, std::swap(first, second)) {
    const Window window(*first);
    if (const auto axis = JoiningAxis(window, Window(*second))) {
      return b.Unslice(b.Concat({first->input(), second->input()}, *axis),
                       window.starts, first->output().shape());
    }
  }
  return {};
}

// The gradient of a split is a concat, and not a sum of padded parts. Since
// they do not overlap, their order in the sum changes nothing.
Value JoinUnslices(OpBuilder b, const Node& add) {
  const auto part = [](const Node& sum, int side) {
    return SoleProducer(sum, side, op::kUnslice);
  };
  if (const Value both = Joined(b, part(add, 0), part(add, 1))) return both;
  for (const int side : {0, 1}) {
    const Node* inner = SoleProducer(add, side, op::kAdd);
    for (int i = 0; inner != nullptr && i < 2; ++i) {
      if (const Value both = Joined(b, part(*inner, i), part(add, 1 - side))) {
        return b.Add(inner->input(1 - i), both);
      }
    }
  }
  return {};
}

Value MergeConcats(OpBuilder b, const Node& outer) {
  const int64_t axis = outer.attrs().GetInt("axis");
  Values parts;
  for (int i = 0; i < outer.input_count(); ++i) {
    const Node* inner = SoleProducer(outer, i, op::kConcat);
    if (inner != nullptr && inner->attrs().GetInt("axis") == axis) {
      parts.insert(parts.end(), inner->inputs().begin(), inner->inputs().end());
    } else if (outer.input(i).dim(axis) > 0) {
      parts.push_back(outer.input(i));
    }
  }
  if (parts.empty() || (parts == outer.inputs() && parts.size() > 1)) return {};
  return b.Concat(parts, axis);
}

// Models from TensorFlow pad with an op of their own.
Value PadWithinConv(OpBuilder b, const Node& conv) {
  const Node* pad = SoleProducer(conv, 0, op::kUnslice);
  if (pad == nullptr || pad->input().size() == 0 ||
      conv.attrs().GetBool("channels_last")) {
    return {};
  }
  const Value x = pad->input();
  const Ints starts = pad->attrs().GetInts("starts");
  Ints before = conv.attrs().GetInts("pads_before");
  Ints after = conv.attrs().GetInts("pads_after");
  if (pad->attrs().GetInts("steps") != Ints(x.rank(), 1)) return {};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t added = pad->output().dim(axis) - x.dim(axis);
    if (added == 0) continue;
    if (axis < 2) return {};
    before[axis - 2] += starts[axis];
    after[axis - 2] += added - starts[axis];
  }
  Attributes attrs = conv.attrs();
  attrs.Set("pads_before", before).Set("pads_after", after);
  return b.Emit(op::kConv, {x, conv.input(1)}, attrs);
}

}  // namespace

void AddIndexingRules(Rules& rules) {
  rules.insert(rules.end(), {{op::kSlice, MergeSlices},
                             {op::kSlice, SliceBeforeBroadcast},
                             {op::kSlice, SliceBeforeTranspose},
                             {op::kCheckRange, CheckBeforeBroadcast},
                             {op::kGather, GatherBeforeBroadcast},
                             {op::kGather, GatherToSlice},
                             {op::kGather, PickBeforeCast},
                             {op::kSlice, PickBeforeCast},
                             {op::kAdd, ScatterIntoTerm},
                             {op::kAdd, JoinUnslices},
                             {op::kConcat, MergeConcats},
                             {op::kConv, PadWithinConv}});
}

}  // namespace benday::simplify
