// A classifier reads one token of the last layer, so that layer need compute no
// other. A slice along one axis moves in front of each op that treats the
// positions on that axis apart, and whose result nothing else reads.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "core/ir/op.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/simplify/rules.h"

namespace benday::simplify {
namespace {

struct Cut {
  int64_t axis;  // Counted from the end, as broadcasting does: negative.
  int64_t start;
  int64_t size;
  int64_t step;

  Cut Along(int64_t other_axis) const {
    return {other_axis, start, size, step};
  }

  // An operand that is broadcast along the axis stays whole.
  Value Of(OpBuilder b, Value x) const {
    if (x.dim(axis) == 1) return x;
    return b.SliceAxis(x, x.rank() + axis, start, size, step);
  }
};

std::optional<Cut> AsCut(const Node& slice) {
  const Value x = slice.input();
  const Value y = slice.output();
  const Ints starts = slice.attrs().GetInts("starts");
  const Ints steps = slice.attrs().GetInts("steps");
  std::optional<Cut> cut;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (y.dim(axis) == x.dim(axis) && starts[axis] == 0) continue;
    if (cut) return std::nullopt;
    cut = Cut{axis - x.rank(), starts[axis], y.dim(axis), steps[axis]};
  }
  return y.size() > 0 && y.size() < x.size() ? cut : std::nullopt;
}

// The number of elements in the axes from `axis` on.
int64_t SizeFrom(Value x, int64_t axis) {
  return ElementCount(absl::MakeConstSpan(x.shape()).last(-axis));
}

Value ThroughReshape(OpBuilder b, const Node& reshape, const Cut& cut,
                     const Shape& shape) {
  const Value x = reshape.input();
  const Value y = reshape.output();
  for (int64_t axis = -x.rank(); axis < 0; ++axis) {
    if (x.dim(axis) == y.dim(cut.axis) &&
        SizeFrom(x, axis) == SizeFrom(y, cut.axis)) {
      return b.Reshape(cut.Along(axis).Of(b, x), shape);
    }
  }
  return {};
}

// Cutting those would hide them from skip_padding, which saves more.
bool HasRelativeTerms(const Node& attention) {
  return attention.attrs().GetString(op::kFills) == op::kFillsLowest;
}

// The inputs on which `node` gives just the cut of its output, if there are
// any.
Values CutInputs(OpBuilder b, const Node& node, const Cut& cut) {
  Values inputs = node.inputs();
  const bool across_rows = cut.axis < -1;
  if (node.def().elementwise || (node.is(op::kMatMul) && cut.axis < -2)) {
    for (Value& input : inputs) input = cut.Of(b, input);
  } else if (node.is(op::kMatMul) && across_rows) {
    const bool transposed = node.attrs().GetBool("transpose_a");
    inputs[0] = cut.Along(transposed ? -1 : -2).Of(b, inputs[0]);
  } else if (node.is(op::kMatMul) && inputs[1].rank() > 2) {  // Not a weight.
    const bool transposed = node.attrs().GetBool("transpose_b");
    inputs[1] = cut.Along(transposed ? -2 : -1).Of(b, inputs[1]);
  } else if (node.is(op::kTranspose)) {
    const Ints perm = node.attrs().GetInts("perm");
    inputs[0] =
        cut.Along(perm.end()[cut.axis] - std::ssize(perm)).Of(b, inputs[0]);
  } else if (across_rows && node.def().rowwise) {
    inputs[0] = cut.Of(b, inputs[0]);
  } else if (node.is(op::kAttention) && cut.axis == -3 &&
             !node.attrs().Has("band") && !HasRelativeTerms(node) &&
             node.attrs().GetFloat("ratio") == 0) {  // Draws go by position.
    inputs[0] = cut.Of(b, inputs[0]);
    inputs[3] = cut.Along(-2).Of(b, inputs[3]);
  } else {
    return {};
  }
  return inputs;
}

Value Hoist(OpBuilder b, const Node& slice) {
  const Node* node = slice.input().producer();
  if (node == nullptr || node->output() != slice.input() ||
      !node->regions().empty() ||
      node->origin().placement != slice.origin().placement) {
    return {};
  }
  size_t uses = 0;
  for (Value output : node->outputs()) uses += output.uses().size();
  const std::optional<Cut> cut = AsCut(slice);
  if (uses != 1 || !cut) return {};
  b.builder().set_origin(node->origin());
  if (node->is(op::kReshape)) {
    return ThroughReshape(b, *node, *cut, slice.output().shape());
  }
  if (node->is(op::kBroadcast)) {
    return b.Broadcast(cut->Of(b, node->input()), slice.output().shape());
  }
  const Values inputs = CutInputs(b, *node, *cut);
  return inputs.empty() ? Value() : b.builder().Clone(*node, inputs).Get(0);
}

// Short texts use few of the distances in a table of relative positions.
Value TakeFromFewer(OpBuilder b, const Node& take) {
  const Node* product = SoleProducer(take, 0, op::kMatMul);
  const Tensor* positions = take.input(1).constant();
  if (product == nullptr || product->input(1).rank() <= 2 ||
      positions == nullptr || !positions->has_data() || positions->size() == 0)
    return {};
  const auto [low, high] = std::ranges::minmax(absl::MakeConstSpan(
      static_cast<const int64_t*>(positions->data()), positions->size()));
  const Value x = take.input();
  if (low < 0 || high >= x.dim(-1) || high - low + 1 == x.dim(-1)) return {};
  const Value moved = b.Sub(take.input(1), b.IntScalar(low));
  return b.Emit(op::kTakeFromRows,
                {b.SliceAxis(x, x.rank() - 1, low, high - low + 1), moved});
}

}  // namespace

void AddHoistingRules(Rules& rules) {
  rules.push_back({op::kSlice, Hoist});
  rules.push_back({op::kTakeFromRows, TakeFromFewer});
}

}  // namespace benday::simplify
