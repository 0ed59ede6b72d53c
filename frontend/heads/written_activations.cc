#include "frontend/heads/written_activations.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "frontend/model_queries.h"
#include "ops/losses/vocabulary.h"

namespace benday {
namespace {

using loss_op::kLogSigmoid;
using loss_op::kLogSoftmax;
using loss_op::kSigmoid;
using loss_op::kSoftmax;

// Of nodes in a row that one form may have.
constexpr int kMaxDepth = 4;

class Matcher {
 public:
  explicit Matcher(const Model& model) : graph_(model.graph) {
    const auto onnx = model.opsets.find("");
    flattens_ = onnx != model.opsets.end() && onnx->second < 13;
  }

  Activation Match(const std::string& tensor, int depth = 0) const {
    const ModelNode* node = Producer(tensor);
    if (depth > kMaxDepth) return {};
    if (IsOp(node, {"Softmax", "LogSoftmax"})) {
      return {.kind = node->op_type == "Softmax" ? kSoftmax : kLogSoftmax,
              .logits = node->inputs[0],
              .activated = tensor,
              .axis = node->attrs.GetInt("axis", flattens_ ? 1 : -1),
              .flattens = flattens_};
    }
    if (IsOp(node, {"Sigmoid"})) return {kSigmoid, node->inputs[0], tensor};
    if (IsOp(node, {"Log", "Exp"})) {
      return Converted(Match(node->inputs[0], depth + 1), *node, tensor);
    }
    if (IsOp(node, {"Neg"})) {
      const ModelNode* softplus = Producer(node->inputs[0]);
      if (!IsOp(softplus, {"Softplus"})) return {};
      return {kLogSigmoid, softplus->inputs[0], tensor, -1};
    }
    if (IsOp(node, {"LpNormalization"}) && node->attrs.GetInt("p") == 1) {
      const ModelNode* power = Producer(node->inputs[0]);
      if (!IsOp(power, {"Exp"})) return {};
      return {.kind = kSoftmax,
              .logits = power->inputs[0],
              .activated = tensor,
              .axis = node->attrs.GetInt("axis", -1)};
    }
    if (IsOp(node, {"Reciprocal"}) ||
        (IsBinary(node, {"Pow"}) &&
         ConstantNumber(graph_, node->inputs[1]) == -1)) {
      return Quotient(std::nullopt, node->inputs[0], tensor);
    }
    return IsBinary(node, {"Add", "Div", "Mul", "Sub"})
               ? MatchBinary(*node, tensor)
               : Activation();
  }

 private:
  static bool IsBinary(const ModelNode* node, Words op_types) {
    return IsOp(node, op_types) && node->inputs.size() == 2;
  }

  std::string Plain(const std::string& tensor) const {
    return TraceBack(graph_, tensor, {"Identity", "Cast", "CastLike"});
  }

  const ModelNode* Producer(const std::string& tensor) const {
    return graph_.FindProducer(Plain(tensor));
  }

  // A reduction, behind whatever gives it back its axis.
  const ModelNode* Reduction(const std::string& tensor, Words op_types) const {
    const ModelNode* node = graph_.FindProducer(TraceBack(
        graph_, tensor,
        {"Cast", "CastLike", "Expand", "Identity", "Reshape", "Unsqueeze"}));
    return IsOp(node, op_types) ? node : nullptr;
  }

  // Also where an exporter has computed it twice.
  bool AreSame(const std::string& x, const std::string& y,
               int depth = 0) const {
    if (Plain(x) == Plain(y)) return true;
    const ModelNode* first = Producer(x);
    const ModelNode* second = Producer(y);
    if (depth > kMaxDepth || first == nullptr || second == nullptr ||
        first->op_type != second->op_type || first->attrs != second->attrs ||
        first->inputs.size() != second->inputs.size()) {
      return false;
    }
    for (size_t i = 0; i < first->inputs.size(); ++i) {
      if (!AreSame(first->inputs[i], second->inputs[i], depth + 1)) {
        return false;
      }
    }
    return true;
  }

  // The other operand of an Add or a Mul that has `number` for one.
  std::optional<std::string> Beside(const ModelNode* node, Words op_types,
                                    double number) const {
    if (!IsBinary(node, op_types)) return std::nullopt;
    for (const size_t side : {0, 1}) {
      if (ConstantNumber(graph_, node->inputs[side]) == number) {
        return node->inputs[1 - side];
      }
    }
    return std::nullopt;
  }

  static Activation Converted(Activation inner, const ModelNode& node,
                              const std::string& tensor) {
    const bool is_log = inner.kind == kLogSoftmax || inner.kind == kLogSigmoid;
    if (inner.kind.empty() || is_log != (node.op_type == "Exp")) return {};
    const bool is_softmax = inner.kind == kSoftmax || inner.kind == kLogSoftmax;
    inner.kind = is_log ? (is_softmax ? kSoftmax : kSigmoid)
                        : (is_softmax ? kLogSoftmax : kLogSigmoid);
    if (!inner.activated.empty()) inner.activated = tensor;
    return inner;
  }

  Activation OverAxis(std::string_view kind, const std::string& logits,
                      const ModelNode& sum, const std::string& tensor) const {
    const std::optional<Ints> axes = ReducedAxes(graph_, sum);
    if (!axes || axes->size() != 1) return {kind, logits};
    return {.kind = kind,
            .logits = logits,
            .activated = tensor,
            .axis = axes->front()};
  }

  Activation MatchBinary(const ModelNode& node,
                         const std::string& tensor) const {
    const std::string& x = node.inputs[0];
    const std::string& y = node.inputs[1];
    if (const std::optional<std::string> half = HalvedTanh(node)) {
      return {kSigmoid, *half, tensor, 2};
    }
    if (node.op_type == "Sub") return LessLogSumExp(x, y, tensor);
    if (node.op_type == "Div") {
      const bool of_one = ConstantNumber(graph_, x) == 1;
      return Quotient(of_one ? std::nullopt : std::optional(x), y, tensor);
    }
    for (const size_t side : {0, 1}) {
      const ModelNode* inverse = Producer(node.inputs[side]);
      if (node.op_type != "Mul" || !IsOp(inverse, {"Reciprocal"})) continue;
      const std::string& other = node.inputs[1 - side];
      const bool of_one = ConstantNumber(graph_, other) == 1;
      return Quotient(of_one ? std::nullopt : std::optional(other),
                      inverse->inputs[0], tensor);
    }
    return {};
  }

  // The u of (tanh(u) + 1) / 2, in any order.
  std::optional<std::string> HalvedTanh(const ModelNode& node) const {
    const auto halved = [&](const ModelNode* step) {
      if (IsBinary(step, {"Div"}) &&
          ConstantNumber(graph_, step->inputs[1]) == 2) {
        return std::optional(step->inputs[0]);
      }
      return Beside(step, {"Mul"}, 0.5);
    };
    std::optional<std::string> inner;
    if (const auto sum = halved(&node)) {
      inner = Beside(Producer(*sum), {"Add"}, 1);
    } else if (const auto half = Beside(&node, {"Add"}, 0.5)) {
      inner = halved(Producer(*half));
    }
    const ModelNode* tanh = inner ? Producer(*inner) : nullptr;
    if (!IsOp(tanh, {"Tanh"})) return std::nullopt;
    return tanh->inputs[0];
  }

  // Without a numerator, that is 1.
  Activation Quotient(const std::optional<std::string>& numerator,
                      const std::string& denominator,
                      const std::string& tensor) const {
    if (const auto term = Beside(Producer(denominator), {"Add"}, 1)) {
      const ModelNode* power = Producer(*term);
      if (!IsOp(power, {"Exp"})) return {};
      if (!numerator) return {kSigmoid, power->inputs[0], tensor, -1};
      if (!AreSame(*numerator, *term)) return {};
      return {kSigmoid, power->inputs[0], tensor};
    }
    if (!numerator) return {};
    // A guard against dividing by zero.
    const ModelNode* guard =
        Producer(TraceBack(graph_, denominator, {"Expand"}));
    const bool guarded =
        IsOp(guard, {"Clip"}) ||
        (IsBinary(guard, {"Add", "Max"}) &&
         ConstantNumber(graph_, guard->inputs[1]).value_or(1) < 1e-3);
    const ModelNode* sum = Reduction(guarded ? guard->inputs[0] : denominator,
                                     {"ReduceL1", "ReduceSum"});
    if (sum == nullptr || !AreSame(sum->inputs[0], *numerator)) return {};
    const ModelNode* power = Producer(*numerator);
    if (!IsOp(power, {"Exp"})) {
      // Signs would survive a division by the sum of the sizes.
      return sum->op_type == "ReduceSum" ? Activation{kSoftmax, *numerator}
                                         : Activation();
    }
    return OverAxis(kSoftmax, power->inputs[0], *sum, tensor);
  }

  Activation LessLogSumExp(const std::string& logits, const std::string& total,
                           const std::string& tensor) const {
    if (const ModelNode* whole = Reduction(total, {"ReduceLogSumExp"})) {
      if (!AreSame(whole->inputs[0], logits)) return {};
      return OverAxis(kLogSoftmax, logits, *whole, tensor);
    }
    const ModelNode* log = Reduction(total, {"Log"});
    const ModelNode* sum = log != nullptr
                               ? Reduction(log->inputs[0], {"ReduceSum"})
                               : Reduction(total, {"ReduceLogSum"});
    const ModelNode* power =
        sum != nullptr ? Producer(sum->inputs[0]) : nullptr;
    if (!IsOp(power, {"Exp"}) || !AreSame(power->inputs[0], logits)) return {};
    return OverAxis(kLogSoftmax, logits, *sum, tensor);
  }

  const ModelGraph& graph_;
  bool flattens_;
};

}  // namespace

Activation ActivationThatGives(const Model& model, const std::string& tensor) {
  return Matcher(model).Match(tensor);
}

const ModelNode* SigmoidOfPair(const ModelGraph& graph,
                               const ModelNode* joined) {
  if (!IsOp(joined, {"Concat"}) || joined->inputs.size() != 2) return nullptr;
  const ModelNode* rest = graph.FindProducer(joined->inputs[0]);
  const ModelNode* sigmoid = graph.FindProducer(joined->inputs[1]);
  const bool matches = IsOp(rest, {"Sub"}) && rest->inputs.size() == 2 &&
                       rest->inputs[1] == joined->inputs[1] &&
                       IsOp(sigmoid, {"Sigmoid"}) &&
                       ConstantNumber(graph, rest->inputs[0]) == 1;
  return matches ? sigmoid : nullptr;
}

}  // namespace benday
