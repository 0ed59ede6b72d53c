// What PopART reads differently from ONNX, as a rewrite of a model.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/op.h"
#include "core/model/model_builder.h"
#include "ops/macro_rules.h"
#include "python/native/bindings.h"
#include "python/native/builder.h"

namespace benday::python {
namespace {

using Names = std::set<std::string>;

bool IsAnnotation(const std::string& attribute) {
  return attribute.starts_with("__");
}

constexpr char kGraphcore[] = "ai.graphcore";

bool IsStepwise(const std::string& key) {
  return key == "onnx.Ceil" || key == "onnx.Floor" || key == "onnx.Hardmax" ||
         key == "onnx.Round" || key == "onnx.Sign" ||
         key == "ai.graphcore.NearbyInt" || key == "ai.graphcore.Round";
}

bool IsReadOtherwise(const ModelNode& node) {
  const std::string key = node.OpKey();
  return key == "onnx.Clip" || key == "onnx.ConvTranspose" ||
         key == "onnx.Mul" || key == "onnx.Resize" || key == "onnx.Scatter" ||
         key == "onnx.ScatterElements" ||
         (key == "onnx.Scan" && node.attrs.Has(kBuiltScan));
}

class Rewriter {
 public:
  Rewriter(const Dialect& dialect, int64_t opset)
      : dialect_(dialect), opset_(opset) {}

  const Names& statistics() const { return statistics_; }

  // `visible` are the tensors of the graphs around this one.
  void Rewrite(ModelGraph& graph, Names visible) {
    for (const ValueInfo& input : graph.inputs) visible.insert(input.name);
    for (const Initializer& each : graph.initializers) {
      visible.insert(each.name);
    }
    for (ModelNode& node : std::exchange(graph.nodes, {})) {
      DropCapturedInputs(node, [&](const std::string& name) {
        return visible.contains(name);
      });
      visible.insert(node.outputs.begin(), node.outputs.end());
      DropUndeclared(node);
      std::vector<ModelNode> after = Adapt(node, graph);
      graph.nodes.push_back(std::move(node));
      for (ModelNode& added : after) graph.nodes.push_back(std::move(added));
    }
    ChangeSubgraphs(graph, [&](ModelGraph& inner) { Rewrite(inner, visible); });
  }

 private:
  static void DropUndeclared(ModelNode& node) {
    const OpDef* def = Plugins().FindOp(node.OpKey());
    if (def == nullptr) return;
    for (const auto& [name, unused] : Attributes(node.attrs)) {
      if (!IsAnnotation(name) && !DeclaredKind(*def, name)) {
        node.attrs.Erase(name);
      }
    }
  }

  // A node that is placed and annotated as `node` is.
  static ModelNode Beside(const ModelNode& node, std::string op_type,
                          std::string input, std::string output) {
    ModelNode added = {.op_type = std::move(op_type),
                       .inputs = {std::move(input)},
                       .outputs = {std::move(output)},
                       .name = node.name};
    for (const auto& [name, value] : node.attrs) {
      if (IsAnnotation(name)) added.attrs.Set(name, value);
    }
    return added;
  }

  // Changes `node`, and returns those that must follow it.
  std::vector<ModelNode> Adapt(ModelNode& node, ModelGraph& graph) {
    const std::string key = node.OpKey();
    if (key == "onnx.ArgMax" || key == "onnx.ArgMin") {
      return Narrow(node, 0, graph);
    }
    if (key == "onnx.TopK") return Narrow(node, 1, graph);
    if (node.op_type == "BatchNormalization") Normalize(node);
    if (key == "onnx.Resize") Resize(node);
    if (key == "ai.graphcore.CopyVarUpdate" && !node.inputs.empty()) {
      statistics_.insert(node.inputs[0]);
    }
    if (key == "ai.graphcore.Nll" && dialect_.quirks)
      node.attrs.Set("ignoresBeyond", 1);
    if (IsReadOtherwise(node)) node.attrs.Set(kPopartAttribute, 1);
    node.attrs.Erase(kBuiltScan);
    if (dialect_.training && IsStepwise(key)) return WithZeroSlope(node);
    if ((key == "onnx.Dropout" && node.attrs.GetInt("__opset", opset_) < 12) ||
        key == "ai.graphcore.ShapedDropout") {
      node.attrs.Set("is_test", int64_t{!dialect_.training});
    } else if (key == "ai.graphcore.GroupNormalization") {
      if (dialect_.strided_groups) node.attrs.Set("strided", 1);
    } else if (key.starts_with("onnx.Reduce") && node.attrs.Has("axes")) {
      // As in NumPy, an empty list is not the same as none.
      node.attrs.Set("noop_with_empty_axes", 1);
    }
    return {};
  }

  static std::vector<ModelNode> WithZeroSlope(ModelNode& node) {
    if (node.inputs.size() != 1 || node.outputs.size() != 1) return {};
    const std::string name = node.outputs[0];
    node.outputs[0] += "___steps";
    ModelNode slope = Beside(node, "ZeroSlope", node.outputs[0], name);
    slope.domain = kGraphcore;
    slope.inputs.push_back(node.inputs[0]);
    return {std::move(slope)};
  }

  static std::vector<ModelNode> Narrow(ModelNode& node, size_t output,
                                       ModelGraph& graph) {
    if (output >= node.outputs.size() || node.outputs[output].empty()) {
      return {};
    }
    const std::string name = node.outputs[output];
    for (auto* infos : {&graph.outputs, &graph.value_infos}) {
      for (ValueInfo& info : *infos) {
        if (info.name == name && info.dtype) info.dtype = DType::kI32;
      }
    }
    node.outputs[output] += "___int64";
    ModelNode cast = Beside(node, "Cast", node.outputs[output], name);
    cast.attrs.Set("to", OnnxCode(DType::kI32));
    return {std::move(cast)};
  }

  void Normalize(ModelNode& node) {
    if (node.inputs.size() != 5) return;
    statistics_.insert(node.inputs.begin() + 3, node.inputs.end());
    node.attrs.Set("stores", int64_t{dialect_.training});
    if (!node.domain.empty()) return;
    const bool uses_batch =
        node.outputs.size() > 1 ||
        (dialect_.training && node.attrs.GetBool("training_mode"));
    node.attrs.Erase("training_mode");
    node.attrs.Set("is_test", int64_t{!uses_batch});
  }

  static void Resize(ModelNode& node) {
    if (node.attrs.GetString("nearest_mode") != "pytorch") return;
    node.attrs.Set("nearest_mode", "floor");
    if (node.attrs.GetString("mode", "nearest") == "nearest") {
      node.attrs.Set("coordinate_transformation_mode", "asymmetric");
    }
  }

  const Dialect& dialect_;
  int64_t opset_;
  Names statistics_;
};

}  // namespace

std::vector<std::string> ToPopartDialect(Model& model, const Dialect& dialect) {
  const auto opset = model.opsets.find("");
  Rewriter rewriter(dialect, opset != model.opsets.end() ? opset->second : 0);
  rewriter.Rewrite(model.graph, {});
  if (dialect.training) model.opsets.emplace(kGraphcore, 1);
  std::vector<std::string> statistics;
  for (const Initializer& stored : model.graph.initializers) {
    if (rewriter.statistics().contains(stored.name)) {
      statistics.push_back(stored.name);
    }
  }
  return statistics;
}

absl::Status CheckNoSeeds(const ModelGraph& graph) {
  for (const ModelNode& node : graph.nodes) {
    if (node.domain.empty() && node.attrs.Has("seed")) {
      return Invalid(
          "Optional seed attribute is not supported. Use "
          "session::setRandomSeed instead. It is given to ",
          node.Describe());
    }
    for (const ModelGraph* subgraph : node.Subgraphs()) {
      ABSL_RETURN_IF_ERROR(CheckNoSeeds(*subgraph));
    }
  }
  return absl::OkStatus();
}

void DropCapturedInputs(
    ModelNode& node, const std::function<bool(const std::string&)>& is_outer) {
  if (!node.domain.empty()) return;
  size_t arguments = node.inputs.size();
  if (node.op_type == "If") arguments = 0;
  if (node.op_type == "Loop") arguments = std::max<size_t>(arguments, 2);
  for (const auto& [name, unused] : Attributes(node.attrs)) {
    const ModelGraph* subgraph = node.attrs.GetGraph(name);
    if (subgraph == nullptr || subgraph->inputs.size() <= arguments) continue;
    auto copy = std::make_shared<ModelGraph>(*subgraph);
    std::vector<ValueInfo>& inputs = copy->inputs;
    for (size_t i = inputs.size(); i-- > 0 && inputs.size() > arguments;) {
      if (is_outer(inputs[i].name)) {
        inputs.erase(inputs.begin() + static_cast<int64_t>(i));
      }
    }
    node.attrs.Set(name, std::shared_ptr<const ModelGraph>(std::move(copy)));
  }
}

}  // namespace benday::python
