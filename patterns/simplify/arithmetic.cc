// Identities of elementwise ops and reductions.

#include <cstdint>
#include <optional>

#include "core/ir/op.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/simplify/rules.h"

namespace benday::simplify {
namespace {

Value Spread(OpBuilder b, Value value, const Node& node) {
  return b.Broadcast(value, node.output().shape());
}

// f(broadcast(x), y) = broadcast(f(x, y)).
Values DelayBroadcast(OpBuilder b, const Node& node) {
  if (!node.def().elementwise) return {};
  Values inputs = node.inputs();
  for (int i = 0; i < node.input_count(); ++i) {
    if (const Node* broadcast = node.ProducerOf(i, op::kBroadcast)) {
      inputs[i] = broadcast->input();
    }
  }
  if (inputs == node.inputs()) return {};
  // Some elementwise ops, such as updates, take only certain shapes.
  const Node trial(node.def(), inputs, node.attrs(), node.regions(), {});
  if (!node.def().infer(trial).ok()) return {};
  Values outputs = b.builder().Clone(node, inputs);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    outputs[i] = b.Broadcast(outputs[i], node.output(i).shape());
  }
  return outputs;
}

// For an op that gives its first operand when the second is `neutral`.
RewriteRule DropNeutral(op::Key key, double neutral, bool commutes) {
  return {key, [=](OpBuilder b, const Node& node) {
            for (int side = commutes ? 0 : 1; side < 2; ++side) {
              if (node.input(side).scalar() == neutral) {
                return Spread(b, node.input(1 - side), node);
              }
            }
            return Value();
          }};
}

// and(x, true) = x and and(x, false) = false, and likewise for or.
Value DecideLogic(OpBuilder b, const Node& node) {
  if (node.output().dtype() != DType::kBool) return {};
  for (const int side : {0, 1}) {
    if (const std::optional<double> known = node.input(side).scalar()) {
      const bool neutral = (*known != 0) == node.is(op::kAnd);
      return Spread(b, node.input(neutral ? 1 - side : side), node);
    }
  }
  return {};
}

Value CancelPair(OpBuilder /*b*/, const Node& outer) {
  const Node* inner = outer.ProducerOf(0, outer.op());
  return inner != nullptr ? inner->input() : Value();
}

Value ExpandPower(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const std::optional<double> exponent = node.input(1).scalar();
  if (exponent == 2) return Spread(b, b.Square(x), node);
  // A narrow type would be rounded twice.
  if (exponent == 3 && ByteWidth(x.dtype()) >= 4) {
    return Spread(b, b.Mul(b.Square(x), x), node);
  }
  return {};
}

Value DecideSelect(OpBuilder b, const Node& node) {
  if (const std::optional<double> condition = node.input(0).scalar()) {
    return Spread(b, node.input(*condition != 0 ? 1 : 2), node);
  }
  if (node.input(1) == node.input(2)) return Spread(b, node.input(1), node);
  const Node* negation = node.ProducerOf(0, op::kNot);
  if (negation == nullptr) return {};
  return b.Select(negation->input(), node.input(2), node.input(1));
}

// Whether every value of `from` survives a cast to `to`.
bool IsLossless(DType from, DType to) {
  if (IsStorageOnly(from) || IsStorageOnly(to)) return false;
  if (from == DType::kBool) return true;
  const bool same_kind =
      IsFloat(from) ? IsFloat(to)
                    : IsInteger(to) && (IsUnsigned(from) || !IsUnsigned(to));
  return same_kind && ByteWidth(to) > ByteWidth(from);
}

Value MergeCasts(OpBuilder b, const Node& outer) {
  const DType dtype = outer.output().dtype();
  if (outer.input().dtype() == dtype) return outer.input();
  const Node* inner = outer.ProducerOf(0, op::kCast);
  if (inner == nullptr ||
      !IsLossless(inner->input().dtype(), inner->output().dtype())) {
    return {};
  }
  return b.Cast(inner->input(), dtype);
}

Value DropIdleDropout(OpBuilder /*b*/, const Node& node) {
  return node.attrs().GetFloat("ratio") == 0 ? node.input() : Value();
}

Value DropIdleReduction(OpBuilder /*b*/, const Node& node) {
  return node.output().type() == node.input().type() ? node.input() : Value();
}

// For sums of many equal numbers, such as a count of labels.
Value MultiplyForSum(OpBuilder b, const Node& sum) {
  const Node* broadcast = sum.ProducerOf(0, op::kBroadcast);
  const Value y = sum.output();
  if (broadcast == nullptr || broadcast->input().size() != 1 ||
      sum.input().size() == 0 || ByteWidth(y.dtype()) < 4) {
    return {};
  }
  Value count = b.Cast(b.IntScalar(sum.input().size() / y.size()), y.dtype());
  return Spread(b, b.Mul(broadcast->input(), count), sum);
}

// The gradient of subtracting a mean then needs no negated copy.
Value NegateAfterSum(OpBuilder b, const Node& sum) {
  const Node* negation = SoleProducer(sum, 0, op::kNeg);
  if (negation == nullptr) return {};
  return b.Neg(b.builder().Clone(sum, negation->input()).Get(0));
}

}  // namespace

void AddArithmeticRules(Rules& rules) {
  rules.insert(rules.end(), {{"", DelayBroadcast},
                             DropNeutral(op::kAdd, 0, /*commutes=*/true),
                             DropNeutral(op::kSub, 0, /*commutes=*/false),
                             DropNeutral(op::kMul, 1, /*commutes=*/true),
                             DropNeutral(op::kDiv, 1, /*commutes=*/false),
                             DropNeutral(op::kPow, 1, /*commutes=*/false),
                             {op::kAnd, DecideLogic},
                             {op::kOr, DecideLogic},
                             {op::kNeg, CancelPair},
                             {op::kNot, CancelPair},
                             {op::kPow, ExpandPower},
                             {op::kSelect, DecideSelect},
                             {op::kCast, MergeCasts},
                             {op::kDropout, DropIdleDropout},
                             {op::kReduceSum, DropIdleReduction},
                             {op::kReduceSum, MultiplyForSum},
                             {op::kReduceSum, NegateAfterSum},
                             {op::kReduceProd, DropIdleReduction},
                             {op::kReduceMax, DropIdleReduction},
                             {op::kReduceMin, DropIdleReduction}});
}

}  // namespace benday::simplify
