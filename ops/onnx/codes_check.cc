#include "ops/onnx/codes_check.h"

#include <algorithm>
#include <vector>

#include "ops/onnx/codes.h"

namespace benday::onnx_ops {
namespace {

// By value id.
std::vector<bool> ReadByLoss(const Graph& graph, Value loss) {
  std::vector<bool> is_read(graph.value_count());
  is_read[loss.id()] = true;
  for (const Node* node = graph.last_node(); node != nullptr;
       node = node->previous()) {
    if (std::ranges::none_of(node->outputs(), [&](Value output) {
          return is_read[output.id()];
        }))
      continue;
    if (node->is(op::kStopGradient) || node->output().dtype() == DType::kBool)
      continue;
    for (const Value input : node->inputs()) is_read[input.id()] = true;
  }
  return is_read;
}

absl::StatusOr<bool> Check(Program& program, const PassContext& context) {
  const Graph& graph = *program.graph;
  const Value loss = context.training != nullptr
                         ? graph.FindResult(context.training->loss)
                         : Value();
  if (!loss) return false;
  const std::vector<bool> is_read = ReadByLoss(graph, loss);
  std::vector<bool> trains(graph.value_count());
  for (const Value parameter : graph.parameters())
    trains[parameter.id()] = parameter.is(VariableKind::kWeight);
  // For integers that have lost their gradient: the node that lost it.
  std::vector<const Node*> lost_at(graph.value_count());
  for (const Node* node : graph.nodes()) {
    const Node* loser = nullptr;
    bool is_trained = false;
    for (int i = 0; i < node->input_count(); ++i) {
      const Value input = node->input(i);
      is_trained = is_trained || trains[input.id()];
      if (i == 1 && (node->is(op::kGather) || node->is(op::kScatter))) continue;
      if (lost_at[input.id()] != nullptr) loser = lost_at[input.id()];
      if (LevelsOf(input) && trains[LevelsOf(input).id()]) loser = node;
    }
    for (const Value output : node->outputs()) {
      trains[output.id()] =
          is_trained && IsFloat(output.dtype()) && !node->is(op::kStopGradient);
      if (loser == nullptr || output.dtype() == DType::kBool ||
          LevelsOf(output))
        continue;
      if (IsFloat(output.dtype()) && is_read[output.id()]) {
        return Unsupported("no gradient passes ", loser->origin().source,
                           ", which computes on quantised values; freeze the "
                           "weights before it");
      }
      if (!IsFloat(output.dtype())) lost_at[output.id()] = loser;
    }
  }
  return false;
}

}  // namespace

PassDef CodesCheck() {
  return {.name = "check_codes",
          .section = Section::kDifferentiate,
          .before = {"autodiff?"},
          .run = Check,
          .required = true,
          .summary =
              "Refuses a gradient that would be lost among quantised values"};
}

}  // namespace benday::onnx_ops
