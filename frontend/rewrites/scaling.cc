#include "frontend/rewrites/scaling.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

// In the nodes and their subgraphs, but not among the graph's own outputs.
void Rename(ModelGraph& graph, const std::string& from, const std::string& to) {
  for (ModelNode& node : graph.nodes) {
    std::ranges::replace(node.inputs, from, to);
    std::ranges::replace(node.outputs, from, to);
  }
  ChangeSubgraphs(graph, [&](ModelGraph& inner) {
    if (inner.FindInput(from) == nullptr) Rename(inner, from, to);
  });
}

// Gives `inner` the place of the input or output `outer` in all that the model
// computes, and ties the two together with two ops.
absl::StatusOr<Model> Interpose(Model model, const std::string& outer,
                                bool is_input, const ColumnScale& scale) {
  ModelGraph& graph = model.graph;
  const std::vector<ValueInfo>& ends = is_input ? graph.inputs : graph.outputs;
  const auto info = std::ranges::find(ends, outer, &ValueInfo::name);
  const DType dtype =
      info == ends.end() ? DType::kBool : info->dtype.value_or(DType::kF32);
  const std::string inner = absl::StrCat("benday/standard ", outer);
  if (!IsFloat(dtype) || HasTensor(graph, inner) || model.opsets[""] < 7) {
    return Invalid("'", outer, "' cannot be scaled: that needs an input or an ",
                   "output of floats that is not scaled yet, and opset 7");
  }
  const auto constant =
      [&](const char* part,
          const std::vector<double>& values) -> absl::StatusOr<std::string> {
    ABSL_ASSIGN_OR_RETURN(
        Tensor tensor,
        Tensor::Of<double>({std::ssize(values)}, values).Cast(dtype));
    return graph.nodes
        .emplace_back(ModelNode{.op_type = "Constant",
                                .outputs = {absl::StrCat(inner, "/", part)},
                                .attrs = {{"value", std::move(tensor)}}})
        .outputs[0];
  };
  Rename(graph, outer, inner);
  ABSL_ASSIGN_OR_RETURN(const std::string means,
                        constant("means", scale.means));
  ABSL_ASSIGN_OR_RETURN(const std::string deviations,
                        constant("deviations", scale.deviations));
  const std::string centred = inner + "/centred";
  if (is_input) {
    graph.nodes.push_back({"Sub", {outer, means}, {centred}});
    graph.nodes.push_back({"Div", {centred, deviations}, {inner}});
  } else {
    graph.nodes.push_back({"Mul", {inner, deviations}, {centred}});
    graph.nodes.push_back({"Add", {centred, means}, {outer}});
  }
  ABSL_RETURN_IF_ERROR(SortAndCheck(graph));
  return model;
}

}  // namespace

absl::StatusOr<Model> StandardiseInput(Model model, const std::string& input,
                                       const ColumnScale& scale) {
  return Interpose(std::move(model), input, /*is_input=*/true, scale);
}

absl::StatusOr<Model> RescaleOutput(Model model, const std::string& output,
                                    const ColumnScale& scale) {
  return Interpose(std::move(model), output, /*is_input=*/false, scale);
}

}  // namespace benday
