#include <algorithm>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "core/model/internal/onnx_opsets.h"
#include "core/model/model_builder.h"
#include "core/model/onnx_file.h"
#include "onnx/defs/schema.h"
#include "onnx/shape_inference/implementation.h"

namespace benday {
namespace {

// Values with which ONNX's inference would read out of bounds.
bool HasHazard(const ModelGraph& graph) {
  const ModelNode& node = graph.nodes[0];
  const auto is_empty = [](const Initializer& stored) {
    return stored.tensor.size() == 0;
  };
  return node.attrs.GetInt("batch_dims") < 0 ||
         (node.op_type == "OneHot" &&
          std::ranges::any_of(graph.initializers, is_empty));
}

// ONNX's inference takes for granted that nodes have the form of their schema.
bool IsWellFormed(const onnx::GraphProto& graph, const Model& model) {
  for (const onnx::NodeProto& node : graph.node()) {
    const auto opset = model.opsets.find(node.domain());
    if (opset == model.opsets.end()) return false;
    const onnx::OpSchema* schema =
        FindSchema(node.domain(), node.op_type(), opset->second);
    if (schema == nullptr) return false;
    // A dialect's own attributes do not matter here.
    onnx::NodeProto plain = node;
    plain.clear_attribute();
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) return false;  // Its inputs may have no types.
      if (schema->attributes().contains(attribute.name())) {
        *plain.add_attribute() = attribute;
      }
    }
    try {
      schema->Verify(plain);
    } catch (const std::exception&) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool GivesContainer(const ModelNode& node, int64_t opset) {
  const onnx::OpSchema* schema = FindSchema(node.domain, node.op_type, opset);
  const auto is_tensor = [](onnx::DataType type) {
    return type->starts_with("tensor");
  };
  return schema != nullptr &&
         std::ranges::any_of(schema->outputs(), [&](const auto& output) {
           return std::ranges::none_of(output.GetTypes(), is_tensor);
         });
}

absl::StatusOr<std::vector<ValueInfo>> InferByOnnx(const Model& model,
                                                   bool check_types) {
  const auto is_typed = [](const ValueInfo& info) {
    return info.dtype.has_value();
  };
  if (!std::ranges::all_of(model.graph.inputs, is_typed) ||
      HasHazard(model.graph)) {
    return model.graph.outputs;
  }
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, SerializeOnnx(model));
  onnx::ModelProto proto;
  if (!proto.ParseFromString(bytes) || !IsWellFormed(proto.graph(), model)) {
    return model.graph.outputs;
  }
  try {
    onnx::shape_inference::InferShapes(
        proto, onnx::OpSchemaRegistry::Instance(),
        onnx::ShapeInferenceOptions(check_types, /*strict_mode_val=*/1));
  } catch (const std::exception& error) {
    return Invalid(error.what());
  }
  ABSL_ASSIGN_OR_RETURN(Model inferred, ParseOnnx(proto.SerializeAsString()));
  // Names that were made up for unknown sizes mean nothing to the next node.
  for (ValueInfo& output : inferred.graph.outputs) {
    if (!output.shape) continue;
    for (Dim& dim : *output.shape) {
      if (dim.symbol.starts_with("unk__")) dim.symbol.clear();
    }
  }
  return std::move(inferred.graph.outputs);
}

}  // namespace benday
