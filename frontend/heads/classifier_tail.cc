#include "frontend/heads/classifier_tail.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"
#include "frontend/model_queries.h"
#include "ops/losses/vocabulary.h"

namespace benday {
namespace {

using Names = std::set<std::string>;

// The tensors that `sources` lead to, themselves included.
Names Downstream(const ModelGraph& graph, Names sources) {
  for (const ModelNode& node : graph.nodes) {
    if (std::ranges::any_of(node.Reads(), [&](const std::string& read) {
          return !read.empty() && sources.contains(read);
        })) {
      sources.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return sources;
}

// scikit-learn's `label` looks the best class up in a list of the old ones.
void DropOldLabels(ModelGraph& graph, const Names& changed,
                   const std::string& kept) {
  Names labels;
  for (const ModelNode& node : graph.nodes) {
    if (node.domain == "ai.onnx.ml" && !node.outputs.empty() &&
        changed.contains(node.outputs[0])) {
      labels.insert(node.outputs[0]);
    }
  }
  labels = Downstream(graph, labels);
  std::erase_if(graph.outputs, [&](const ValueInfo& output) {
    return output.name != kept && labels.contains(output.name);
  });
}

// Corrects the shapes of Reshape nodes that spell out the old number.
absl::Status CorrectReshapes(Model& model, const Names& changed, int64_t from,
                             int64_t to) {
  for (size_t i = 0; i < model.graph.nodes.size() && from != to; ++i) {
    const ModelNode& node = model.graph.nodes[i];
    if (!IsOp(&node, {"Reshape"}) || node.inputs.size() != 2 ||
        !changed.contains(node.inputs[0])) {
      continue;
    }
    const std::optional<Tensor> given =
        ConstantValue(model.graph, node.inputs[1]);
    Ints shape = given ? given->ToInts() : Ints();
    if (from == 1 ? shape.size() != 2 || shape[1] != 1
                  : std::ranges::count(shape, from) != 1) {
      continue;
    }
    *std::ranges::find(shape.rbegin(), shape.rend(), from) = to;
    ModelBuilder builder(std::move(model));
    const std::string name = builder.AddInitializer(
        "classifier.shape", Tensor::Of<int64_t>({std::ssize(shape)}, shape));
    ABSL_ASSIGN_OR_RETURN(model, std::move(builder).Build());
    model.graph.nodes[i].inputs[1] = name;
  }
  return absl::OkStatus();
}

// Whether the output differs from the old one only by its number of classes.
bool StillWorks(const Registry& registry, const Model& model,
                const OldTail& old, int64_t classes) {
  // The softmax of a single score is 1.
  if (classes == 1 && (old.activation.kind == loss_op::kSoftmax ||
                       old.activation.kind == loss_op::kLogSoftmax)) {
    return false;
  }
  if (!old.example.ok()) return true;
  const absl::StatusOr<TensorType> now =
      ExampleType(registry, model, old.output);
  if (!now.ok() || now->rank() != old.example->rank()) return false;
  int64_t differing = 0;
  for (int axis = 0; axis < now->rank(); ++axis) {
    const int64_t before = old.example->shape[axis];
    if (now->shape[axis] == before) continue;
    if (before != old.layer.classes() || now->shape[axis] != classes)
      return false;
    ++differing;
  }
  return differing == (classes == old.layer.classes() ? 0 : 1);
}

void Redeclare(ModelGraph& graph, const Names& changed,
               const ScoringLayer& layer, int64_t classes) {
  for (ValueInfo& output : graph.outputs) {
    if (!changed.contains(output.name) || !output.shape) continue;
    std::vector<Dim>& shape = *output.shape;
    if (shape.empty()) continue;
    const bool first = layer.channels_first && shape.size() > 1;
    // A Transpose may have moved the classes to the other end.
    for (const size_t axis :
         {first ? 1 : shape.size() - 1, first ? shape.size() - 1 : 1}) {
      if (axis >= shape.size() || shape[axis].size != layer.classes()) continue;
      shape[axis].size = classes;
      break;
    }
  }
}

// Makes the output anew from the layer's, under its old name.
absl::Status Rebuild(const Registry& registry, Model& model, const OldTail& old,
                     const NewLayer& wanted, const Names& changed) {
  ModelGraph& graph = model.graph;
  const ValueInfo declared = [&] {
    const auto found =
        std::ranges::find(graph.outputs, old.output, &ValueInfo::name);
    return found != graph.outputs.end() ? *found : ValueInfo{old.output};
  }();
  const auto is_stale = [&](const std::string& tensor) {
    return changed.contains(tensor) && tensor != old.layer.output;
  };
  std::erase_if(graph.outputs,
                [&](const ValueInfo& output) { return is_stale(output.name); });
  std::erase_if(graph.nodes, [&](const ModelNode& node) {
    return std::ranges::any_of(node.outputs, [&](const std::string& output) {
      return !output.empty() && is_stale(output);
    });
  });

  ModelBuilder b(std::move(model));
  std::string scores = old.layer.output;
  const bool has_pixels = old.example.ok() && old.example->rank() > 2;
  if (old.layer.channels_first && !has_pixels) {
    scores = b.Op("Flatten", {b.Op("GlobalAveragePool", {scores})});
  }
  ModelNode last = {"Identity", {scores}, {old.output}};
  if (!old.activation.kind.empty() && wanted.activation == loss_op::kSigmoid) {
    last.op_type = "Sigmoid";
  } else if (!old.activation.kind.empty() && wanted.classes > 1 &&
             wanted.activation == loss_op::kSoftmax) {
    const bool on_channels = old.layer.channels_first && has_pixels;
    // Before opset 13, that would take in the pixels too.
    if (!on_channels || b.opset() >= 13) {
      last.op_type = "Softmax";
      last.attrs.Set("axis", on_channels ? 1 : -1);
    }
  }
  b.AddNode(std::move(last));
  ABSL_ASSIGN_OR_RETURN(model, std::move(b).Build());

  ValueInfo output = {old.output, old.layer.weight.type.dtype};
  if (const auto type = ExampleType(registry, model, old.output); type.ok()) {
    std::vector<Dim>& shape = output.shape.emplace(type->rank());
    if (declared.shape && !declared.shape->empty())
      shape[0] = (*declared.shape)[0];
    shape[old.layer.channels_first ? 1 : shape.size() - 1] = {wanted.classes};
  }
  model.graph.outputs.insert(model.graph.outputs.begin(), std::move(output));
  return absl::OkStatus();
}

}  // namespace

absl::Status FitTail(const Registry& registry, Model& model, const OldTail& old,
                     const NewLayer& wanted) {
  const Names changed = Downstream(model.graph, {old.layer.output});
  const std::string product =
      model.graph.nodes[old.layer.weight.node].outputs[0];
  std::erase_if(model.graph.value_infos, [&](const ValueInfo& info) {
    return changed.contains(info.name) || info.name == product;
  });
  DropOldLabels(model.graph, changed, old.output);
  ABSL_RETURN_IF_ERROR(
      CorrectReshapes(model, changed, old.layer.classes(), wanted.classes));
  Redeclare(model.graph, changed, old.layer, wanted.classes);
  if (!StillWorks(registry, model, old, wanted.classes)) {
    ABSL_RETURN_IF_ERROR(Rebuild(registry, model, old, wanted, changed));
  }
  RemoveUnused(model.graph);
  return absl::OkStatus();
}

}  // namespace benday
