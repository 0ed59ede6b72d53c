// x * cosines + concat(-second half of x, first half of x) * sines.

#include <algorithm>
#include <cstdint>

#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {
namespace {

bool IsHalfOf(const Node* slice, Value x, int half) {
  if (slice == nullptr || slice->input() != x || x.dim(-1) % 2 != 0)
    return false;
  Shape sizes = x.shape();
  sizes.back() /= 2;
  Ints starts(x.rank());
  starts.back() = half * sizes.back();
  return slice->output().shape() == sizes &&
         slice->attrs().GetInts("starts") == starts &&
         slice->attrs().GetInts("steps") == Ints(x.rank(), 1);
}

// What `concat` turns by a right angle, or null.
Value TurnedBy(const Node* concat) {
  if (concat == nullptr || concat->input_count() != 2 ||
      concat->attrs().GetInt("axis") != concat->output().rank() - 1) {
    return {};
  }
  const Node* negated = concat->ProducerOf(0, op::kNeg);
  const Node* first = concat->ProducerOf(1, op::kSlice);
  if (negated == nullptr || first == nullptr) return {};
  const Value x = first->input();
  return IsHalfOf(first, x, 0) &&
                 IsHalfOf(negated->ProducerOf(0, op::kSlice), x, 1)
             ? x
             : Value();
}

// In front of a transpose of the heads, which then cancels with attention's.
Value Rotate(OpBuilder b, Values operands) {
  const Value x = operands[0];
  const Node* transpose = x.producer();
  if (transpose == nullptr || !transpose->is(op::kTranspose) ||
      transpose->attrs().GetInts("perm").back() != x.rank() - 1) {
    return b.Emit(op::kRotary, operands);
  }
  const Ints perm = transpose->attrs().GetInts("perm");
  Ints inverse = AllAxes(x.rank());
  std::ranges::sort(inverse, {}, [&](int64_t axis) { return perm[axis]; });
  for (Value& each : operands) {
    each = each == x ? transpose->input()
                     : b.Transpose(WithRank(b, each, x.rank()), inverse);
  }
  return b.Transpose(b.Emit(op::kRotary, operands), perm);
}

}  // namespace

Value Rotary(OpBuilder b, const Node& add) {
  if (!IsFloat(add.output().dtype()) || add.output().size() == 0) return {};
  for (const int side : {0, 1}) {
    const Node* straight = SoleProducer(add, side, op::kMul);
    const Node* across = SoleProducer(add, 1 - side, op::kMul);
    for (int i = 0; straight != nullptr && across != nullptr && i < 2; ++i) {
      const Value x = TurnedBy(across->ProducerOf(i, op::kConcat));
      if (!x || std::ranges::count(straight->inputs(), x) != 1) continue;
      const Value cosines = straight->input(straight->input(0) == x ? 1 : 0);
      const Value sines = across->input(1 - i);
      if (x.type() == add.output().type() && cosines.shape() == sines.shape() &&
          sines.dim(-1) == x.dim(-1)) {
        return Rotate(b, {x, cosines, sines});
      }
    }
  }
  return {};
}

}  // namespace benday::recognize
