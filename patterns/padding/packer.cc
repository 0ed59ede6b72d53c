// Each packed node is followed at once by the move that unpacks it, so readers
// that need whole values get them. The moves that nothing reads are erased.

#include "patterns/padding/packer.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "core/ir/op.h"
#include "patterns/matchers.h"
#include "patterns/padding/vocabulary.h"

namespace benday::padding {
namespace {

// How many of the first axes make `rows`, or 0.
int RowAxes(const Shape& shape, int64_t rows) {
  int64_t count = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    count *= shape[axis];
    if (count == rows) return axis + 1;
  }
  return 0;
}

// `list`, with `first` in place of its entries for the rows' axes.
Ints Joined(const Ints& list, int axes, int64_t first) {
  Ints joined = {first};
  joined.insert(joined.end(), list.begin() + axes, list.end());
  return joined;
}

// Whether each row of its outputs follows from that row of its inputs.
bool KeepsRowsApart(const Node& node, int64_t rows) {
  const OpDef& def = node.def();
  if (def.can_fail || def.collective) return false;
  if (def.elementwise) return true;
  const int axes = RowAxes(node.input().shape(), rows);
  if (axes == 0) return false;
  if (node.is(op::kDropout) || node.is(op::kReshape)) return true;
  if (def.rowwise || node.is(op::kCrossEntropy)) {
    return axes < node.input().rank();
  }
  if (def.reduces) {
    const Ints reduced = node.attrs().GetInts("axes");
    return !reduced.empty() && reduced.front() >= axes;
  }
  if (node.is(op::kConcat)) return node.attrs().GetInt("axis") >= axes;
  if (!node.is(op::kSlice)) return false;
  const Ints starts = node.attrs().GetInts("starts");
  return std::ranges::all_of(AllAxes(axes), [&](int64_t axis) {
    return starts[axis] == 0 &&
           node.output().dim(axis) == node.input().dim(axis);
  });
}

Terms RowsOf(const Values& values, int64_t rows, const Needs& needs,
             Probe& probe) {
  Terms terms;
  for (const Value value : values) {
    const int axes = RowAxes(value.shape(), rows);
    if (axes == 0) return {};
    if (!needs[value.id()]) continue;
    Shape view = value.shape();
    std::fill(view.begin() + axes, view.end(), 1);
    Elements needed = probe.Resize(*needs[value.id()], view);
    if (needed.is_all()) return {};
    terms.merge(needed.terms);
  }
  return terms;
}

class Packer {
 public:
  Packer(Builder& builder, const Needs& needs, Probe& probe)
      : b_(builder), needs_(needs), probe_(probe) {
    for (const Node* node : builder.graph().nodes()) {
      if (node->is(op::kCrossEntropy)) logits_[node] = node->input();
    }
  }

  // The smallest set that an input is packed in, and that has all that the node
  // is needed for.
  const RowSet* SetToFollow(const Node& node) {
    const RowSet* best = nullptr;
    for (const Value input : node.inputs()) {
      const auto found = homes_.find(input.id());
      if (found == homes_.end()) continue;
      const RowSet* set = found->second;
      if ((best != nullptr && best->slots <= set->slots) ||
          !KeepsRowsApart(node, set->rows)) {
        continue;
      }
      // A cross entropy reads only the rows that have labels.
      const Terms needed = RowsOf(
          node.is(op::kCrossEntropy) ? Values(logits_[&node]) : node.outputs(),
          set->rows, needs_, probe_);
      if (!needed.empty() && std::ranges::includes(set->terms, needed)) {
        best = set;
      }
    }
    return best;
  }

  void Replace(Node& node, const RowSet& set) {
    b_.builder().InsertBefore(&node);
    b_.builder().set_origin(node.origin());
    const Values outputs = Emit(node, set);
    for (const Value output : node.outputs()) {
      const Value packed = outputs.Get(output.index());
      const Value whole = b_.Reshape(
          b_.Emit(op::kMoveRows, {packed, set.order[2], set.order[3]}),
          output.shape());
      if (!b_.ok()) return;
      if (node.is(op::kCrossEntropy)) {
        const Value losses = b_.Select(b_.Less(node.input(1), 0), 0, whole);
        if (b_.ok()) b_.builder().graph().ReplaceAllUses(output, losses);
        return;
      }
      b_.builder().graph().ReplaceAllUses(output, whole);
      packed_[{whole.id(), &set}] = packed;
      homes_[whole.id()] = &set;
    }
  }

 private:
  Value Pack(Value x, const RowSet& set) {
    const int axes = RowAxes(x.shape(), set.rows);
    Value& packed = packed_[{x.id(), &set}];
    if (!packed) {
      packed = b_.Emit(op::kMoveRows,
                       {b_.Reshape(x, Joined(x.shape(), axes, set.rows)),
                        set.order[0], set.order[1]});
    }
    return packed;
  }

  // For an operand that broadcasts to `shape`.
  Value PackOperand(Value x, const Shape& shape, const RowSet& set) {
    const int axes = RowAxes(shape, set.rows);
    if (x.rank() + axes <= std::ssize(shape)) return x;
    Shape own = x.shape();
    own.insert(own.begin(), shape.size() - own.size(), 1);
    const int64_t rows = ElementCount(absl::MakeConstSpan(own).first(axes));
    if (rows == 1) return b_.Reshape(x, Joined(own, axes, 1));
    if (rows < set.rows) {
      std::copy_n(shape.begin(), axes, own.begin());
      x = b_.Broadcast(x, own);
    }
    return b_.Reshape(Pack(x, set), Joined(own, axes, set.slots));
  }

  Values Emit(const Node& node, const RowSet& set) {
    Values inputs = node.inputs();
    const Shape& shape = node.output().shape();
    if (node.def().elementwise) {
      for (Value& input : inputs) input = PackOperand(input, shape, set);
      return b_.builder().Clone(node, inputs);
    }
    const int axes = RowAxes(inputs[0].shape(), set.rows);
    const bool all_have_rows =
        node.is(op::kConcat) || node.is(op::kCrossEntropy);
    for (int i = 0; i < (all_have_rows ? node.input_count() : 1); ++i) {
      inputs[i] = Pack(inputs[i], set);
    }
    Attributes attrs = node.attrs();
    if (node.is(op::kDropout)) {
      inputs.push_back(set.order[0]);
      attrs.Set("of", set.rows);
      return b_.Emit(op::kDropoutRows, inputs, attrs);
    }
    if (node.is(op::kReshape)) {
      return b_.Reshape(inputs[0],
                        Joined(shape, RowAxes(shape, set.rows), set.slots));
    }
    if (node.is(op::kSlice)) {
      return b_.Slice(inputs[0], Joined(attrs.GetInts("starts"), axes, 0),
                      Joined(shape, axes, set.slots),
                      Joined(attrs.GetInts("steps"), axes, 1));
    }
    if (node.is(op::kConcat)) {
      attrs.Set("axis", attrs.GetInt("axis") - axes + 1);
    } else if (node.def().reduces) {
      Ints reduced = attrs.GetInts("axes");
      for (int64_t& axis : reduced) axis -= axes - 1;
      attrs.Set("axes", reduced);
    }
    return b_.EmitAll(node.op(), inputs, attrs);
  }

  OpBuilder b_;
  const Needs& needs_;
  Probe& probe_;
  // As `needs_` knows them, from before they were replaced.
  std::map<const Node*, Value> logits_;
  // By the ids of whole values: where they are computed, and their packed
  // forms.
  std::map<int, const RowSet*> homes_;
  std::map<std::pair<int, const RowSet*>, Value> packed_;
};

}  // namespace

Terms NeededRows(const Node& node, int64_t rows, const Needs& needs,
                 Probe& probe) {
  return RowsOf(node.outputs(), rows, needs, probe);
}

void PackRows(Builder& builder, const std::vector<RowSet>& sets,
              const Needs& needs, Probe& probe) {
  std::map<const Node*, const RowSet*> chosen;
  for (const RowSet& set : sets) {
    for (const Node* product : set.products) chosen[product] = &set;
  }
  Packer packer(builder, needs, probe);
  for (Node* node : builder.graph().nodes()) {
    const RowSet* set =
        chosen.contains(node) ? chosen[node] : packer.SetToFollow(*node);
    if (set != nullptr) packer.Replace(*node, *set);
  }
  builder.graph().EraseUnused();
}

}  // namespace benday::padding
