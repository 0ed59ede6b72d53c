#include "frontend/rows/fixed_divisors.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/model_queries.h"

namespace benday {
namespace {

struct Number {
  double value;
  bool is_quotient;
};

// Exporters leave the arithmetic of `1 / n` in the graph.
std::optional<Number> FoldedNumber(const ModelGraph& graph,
                                   const std::string& tensor, int depth = 0) {
  constexpr int kMaxDepth = 4;
  if (const std::optional<double> value = ConstantNumber(graph, tensor)) {
    return Number{*value, false};
  }
  const ModelNode* node =
      graph.FindProducer(TraceBack(graph, tensor, {"Cast", "Identity", "Neg"}));
  if (depth == kMaxDepth || !IsOp(node, {"Div", "Mul", "Reciprocal"})) {
    return std::nullopt;
  }
  Number result = {1, node->op_type != "Mul"};
  for (const std::string& input : node->inputs) {
    const std::optional<Number> factor = FoldedNumber(graph, input, depth + 1);
    if (!factor) return std::nullopt;
    const bool divides =
        node->op_type != "Mul" && &input == &node->inputs.back();
    result.value *= divides ? 1 / factor->value : factor->value;
    result.is_quotient |= factor->is_quotient;
  }
  return result;
}

struct Divisor {
  const ModelNode* node;
  double value;
  size_t other_input;
  // A plain factor may as well be a weight of the loss.
  bool is_division;
};

std::optional<Divisor> DivisorOf(const ModelGraph& graph,
                                 const ModelNode* node) {
  if (!IsOp(node, {"Div", "Mul"}) || node->inputs.size() != 2)
    return std::nullopt;
  const bool divides = node->op_type == "Div";
  for (const size_t side : {1, 0}) {
    const std::optional<Number> number =
        FoldedNumber(graph, node->inputs[side]);
    if (!number || (divides && side == 0)) continue;
    return Divisor{node, std::abs(divides ? number->value : 1 / number->value),
                   1 - side, divides || number->is_quotient};
  }
  return std::nullopt;
}

// None if the sum is set against another, which then has the same rows.
std::vector<Divisor> DivisorsOf(const ModelGraph& graph, const ModelNode& sum) {
  std::vector<Divisor> divisors;
  const ModelNode* before = &sum;
  for (size_t input = 0;;) {
    before = graph.FindProducer(TraceBack(graph, before->inputs[input],
                                          {"Cast", "Flatten", "Identity", "Neg",
                                           "ReduceSum", "Reshape", "Squeeze"}));
    const std::optional<Divisor> divisor = DivisorOf(graph, before);
    if (!divisor) break;
    divisors.push_back(*divisor);
    input = divisor->other_input;
  }
  std::set<std::string> reached = {sum.outputs[0]};
  for (const ModelNode& node : graph.nodes) {
    if (node.outputs.empty() || ReadsOnlyShape(node) ||
        std::ranges::none_of(node.inputs, [&](const std::string& input) {
          return reached.contains(input);
        })) {
      continue;
    }
    if (const std::optional<Divisor> divisor = DivisorOf(graph, &node)) {
      divisors.push_back(*divisor);
    } else if (IsOp(&node, {"Div", "Reciprocal"})) {
      return {};
    } else if (!IsOp(&node,
                     {"Add", "Cast", "Clip", "Identity", "Max", "Neg",
                      "ReduceSum", "Reshape", "Squeeze", "Sub", "Sum"})) {
      continue;
    }
    reached.insert(node.outputs[0]);
  }
  return divisors;
}

}  // namespace

absl::StatusOr<bool> IsDividedByBatchSize(const ModelGraph& graph,
                                          const ModelNode& sum, int64_t rows,
                                          int64_t terms) {
  const ModelNode* doubtful = nullptr;
  for (const Divisor& divisor : DivisorsOf(graph, sum)) {
    const double share = divisor.value / static_cast<double>(rows);
    if (share < 0.5 || share > 1e12 ||
        std::abs(share / std::round(share) - 1) > 1e-6) {
      continue;
    }
    // The batch size alone, or with sizes of the other axes, or with the 2 of a
    // squared error.
    const bool is_count = 2 * terms % std::llround(share) == 0;
    if (is_count && divisor.is_division) return true;
    if (rows > 1 || is_count) doubtful = divisor.node;
  }
  if (doubtful == nullptr) return false;
  return Invalid("the file does not show whether the number in ",
                 doubtful->Describe(),
                 " holds its fixed batch size, which would ", "make a mean of ",
                 sum.Describe());
}

}  // namespace benday
