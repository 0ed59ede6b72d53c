// Infers the types of one node: by importing it, so that they are those that
// will run, or else by ONNX's rules, which also cover symbolic axes.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/model/import.h"
#include "core/model/model_builder.h"
#include "core/plugin/optimizer.h"

namespace benday {
namespace {

using KnownTensors = std::vector<KnownTensor>;

std::optional<TensorType> StaticType(const ValueInfo& info) {
  if (!info.dtype || !info.shape) return std::nullopt;
  TensorType type = {*info.dtype};
  for (const Dim& dim : *info.shape) {
    if (!dim.is_fixed()) return std::nullopt;
    type.shape.push_back(dim.size);
  }
  return type;
}

// Unsupported if the types cannot be found this way.
absl::StatusOr<KnownTensors> InferByImport(const Registry& registry,
                                           const Model& model) {
  TensorMap inputs;
  for (const ValueInfo& input : model.graph.inputs) {
    const std::optional<TensorType> type = StaticType(input);
    if (!type) return Unsupported("the type of '", input.name, "' is open");
    inputs[input.name] = Tensor::Placeholder(*type);
  }
  const Variables variables = Counters();
  // No replicas stands for a count that is not known yet.
  ImportOptions options = {.variables = &variables, .replicas = 0};
  for (const ValueInfo& output : model.graph.outputs) {
    options.outputs.push_back(output.name);
  }
  ABSL_ASSIGN_OR_RETURN(const Imported imported,
                        Import(registry, model, inputs, options));

  Builder evaluator(registry, *imported.graph);
  KnownTensors outputs;
  for (const Result& result : imported.graph->results()) {
    KnownTensor& output = outputs.emplace_back();
    output.info = {result.name, result.value.dtype(), std::vector<Dim>()};
    for (int64_t size : result.value.shape()) {
      output.info.shape->push_back({size});
    }
    if (result.value.size() <= kMaxKnownElements) {
      output.value = evaluator.EvaluateIfConstant(result.value);
    }
  }
  return outputs;
}

}  // namespace

absl::StatusOr<KnownTensors> InferNode(const TypeRules& rules, Model model) {
  const ModelNode& node = model.graph.nodes[0];
  if (GivesContainer(node, model.opsets.at(node.domain))) return KnownTensors();
  const std::string description = node.Describe();
  for (const std::string& name : node.outputs) {
    if (!name.empty()) model.graph.outputs.push_back({name});
  }
  if (rules.adapt) rules.adapt(model);
  absl::StatusOr<KnownTensors> imported = InferByImport(*rules.registry, model);
  if (imported.ok()) return imported;

  const bool refused = absl::IsInvalidArgument(imported.status());
  absl::StatusOr<std::vector<ValueInfo>> infos = InferByOnnx(model, false);
  if (refused && (!infos.ok() || InferByOnnx(model, true).ok())) {
    return imported;
  }
  ABSL_RETURN_IF_ERROR(InContext(description, infos.status()));
  KnownTensors outputs;
  for (ValueInfo& info : *infos) outputs.push_back({std::move(info)});
  return outputs;
}

}  // namespace benday
