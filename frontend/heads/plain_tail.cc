#include "frontend/heads/plain_tail.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/model/import.h"
#include "core/model/model_builder.h"
#include "frontend/model_queries.h"
#include "ops/vocabulary.h"

namespace benday {
namespace {

bool IsEither(const ModelNode* node, Words op_types) {
  return IsOp(node, op_types) || IsMicrosoftOp(node, op_types);
}

std::string InputOf(const ModelNode& node, size_t input) {
  return input < node.inputs.size() ? node.inputs[input] : "";
}

Attributes Without(Attributes attrs, Words names) {
  for (const std::string_view name : names) attrs.Erase(name);
  return attrs;
}

// Writes the nodes anew, so the old ones still serve whatever else reads them.
// Each method gives the name of a float tensor, or nothing if it cannot.
class TailWriter {
 public:
  TailWriter(const Registry& registry, const Model& model)
      : registry_(registry), model_(model), graph_(model.graph), b_(model) {}

  bool has_changed() const { return has_changed_; }
  ModelBuilder& builder() { return b_; }

  // `scale` is that of the weights, for a tensor of integer sums.
  std::string Rewrite(const std::string& tensor,
                      const std::string& scale = "") {
    constexpr int kLongestTail = 32;
    const ModelNode* node = graph_.FindProducer(tensor);
    if (node == nullptr || node->inputs.empty() || ++steps_ > kLongestTail)
      return "";
    has_changed_ |= !node->domain.empty();
    if (IsEither(node, {"DequantizeLinear", "QuantizeLinear"}) ||
        (IsOp(node, {"Cast"}) && !scale.empty())) {
      has_changed_ = true;
      return Rewrite(node->inputs[0], scale);
    }
    if (IsOp(node, {"Mul"}) && node->inputs.size() == 2) {
      for (const int side : {0, 1}) {
        const std::string own = WeightScale(node->inputs[side]);
        if (!own.empty()) return Rewrite(node->inputs[1 - side], own);
      }
    }
    if (IsOp(node, {"Add"}) || IsMicrosoftOp(node, {"QLinearAdd"}))
      return Sum(*node, scale);
    if (IsMicrosoftOp(node, {"QLinearGlobalAveragePool", "QLinearSigmoid",
                             "QLinearSoftmax"}) &&
        !node->attrs.GetBool("channels_last")) {
      return Op(node->op_type.substr(std::string_view("QLinear").size()),
                {Rewrite(node->inputs[0])},
                Without(node->attrs, {"channels_last", "opset"}));
    }
    if (IsOp(node, {"Cast", "Flatten", "GlobalAveragePool", "Identity",
                    "LogSoftmax", "Reshape", "Resize", "Sigmoid", "Softmax",
                    "Squeeze", "Transpose", "Unsqueeze"})) {
      ModelNode copy = *node;
      copy.inputs[0] = Rewrite(node->inputs[0]);
      return copy.inputs[0].empty()
                 ? ""
                 : b_.Op(copy.op_type, copy.inputs, copy.attrs);
    }
    return Layer(*node, scale);
  }

 private:
  std::string Op(const std::string& op_type, std::vector<std::string> inputs,
                 Attributes attrs = {}) {
    if (std::ranges::count(inputs, "") > 0) return "";
    return b_.Op(op_type, std::move(inputs), std::move(attrs));
  }

  // If `both` is a dynamic quantiser's scale times that of the weights.
  std::string WeightScale(const std::string& both) const {
    const ModelNode* product = graph_.FindProducer(both);
    for (size_t side = 0; IsOp(product, {"Mul"}) && side < 2; ++side) {
      if (IsOp(graph_.FindProducer(InputOf(*product, side)),
               {"DynamicQuantizeLinear"})) {
        return InputOf(*product, 1 - side);
      }
    }
    return "";
  }

  // Stores what `nodes` give from the model's constants: the last one's output
  // or, for `factor`, the matrix that it multiplies by.
  std::string Store(const char* name, const std::vector<ModelNode>& nodes,
                    bool factor = false) {
    Model model = model_;
    model.graph.nodes.insert(model.graph.nodes.end(), nodes.begin(),
                             nodes.end());
    model.graph.initializers.push_back(
        {kRow,
         Tensor::Placeholder(
             {DType::kF32,
              {1, std::max<int64_t>(nodes.back().attrs.GetInt("K"), 0)}})});
    const absl::StatusOr<Imported> imported =
        Import(registry_, model, {}, {.outputs = nodes.back().outputs});
    if (!imported.ok()) return "";
    Builder evaluator(registry_, *imported->graph);
    Value value = imported->graph->results()[0].value;
    for (const Node* node : imported->graph->nodes()) {
      if (!factor || !node->is(op::kMatMul)) continue;
      value = node->input(1);
      if (node->attrs().GetBool("transpose_b"))
        value = evaluator.Emit(op::kTranspose, value, {{"perm", Ints{1, 0}}});
      const std::optional<Tensor> scales =
          ConstantValue(graph_, nodes.back().inputs[2]);
      value = evaluator.Emit(
          op::kCast, value,
          {{"to",
            std::string(DTypeName(scales ? scales->dtype() : DType::kF32))}});
    }
    const std::optional<Tensor> tensor = evaluator.EvaluateIfConstant(value);
    return tensor ? b_.AddInitializer(name, *tensor) : "";
  }

  std::string Widened(const char* name,
                      std::vector<std::string> codes_scale_zero, int64_t axis) {
    return Store(name, {{"DequantizeLinear",
                         std::move(codes_scale_zero),
                         {kResult},
                         {{"axis", axis}}}});
  }

  // A weight or a bias as it is if it is stored in floats.
  std::string Plain(const char* name, const std::string& tensor) {
    const std::string source =
        TraceBack(graph_, tensor, {"Cast", "Identity", "Reshape", "Transpose"});
    if (!IsEither(graph_.FindProducer(source), {"DequantizeLinear"}))
      return tensor;
    has_changed_ = true;
    return Store(name, {{"Identity", {tensor}, {kResult}}});
  }

  // One of 32-bit codes, in units of both operands' scales.
  std::string WidenedBias(const ModelNode& node, size_t input) {
    return Store(kBias, {{"Mul", {node.inputs[1], InputOf(node, 4)}, {kUnit}},
                         {"DequantizeLinear",
                          {node.inputs[input], kUnit},
                          {kResult},
                          {{"axis", 0}}}});
  }

  std::string Sum(const ModelNode& node, const std::string& scale) {
    const size_t step = node.domain.empty() ? 1 : 3;
    for (const size_t side : {step, size_t{0}}) {
      const std::string bias = InputOf(node, side);
      // Among integer sums, it has been divided by the scale and rounded.
      const std::string source =
          scale.empty()
              ? bias
              : TraceBack(graph_, bias, {"Cast", "Div", "Floor", "Reshape"});
      if (!graph_.InputsNeededFor({source}).empty()) continue;
      const std::string product = Rewrite(InputOf(node, step - side), scale);
      const ModelNode* conv = b_.model().graph.FindProducer(product);
      if (!scale.empty() && IsOp(conv, {"Conv"})) {
        return Op("Conv", {conv->inputs[0], InputOf(*conv, 1), source},
                  conv->attrs);
      }
      return Op("Add",
                {product, step == 1 ? Plain(kBias, source)
                                    : Widened(kBias,
                                              {bias, InputOf(node, side + 1),
                                               InputOf(node, side + 2)},
                                              0)});
    }
    return "";
  }

  // What a quantised operand was made from, or else stands for.
  std::string Features(const ModelNode& node, size_t scale, size_t zero) {
    const ModelNode* source = graph_.FindProducer(node.inputs[0]);
    if (IsOp(source, {"DynamicQuantizeLinear"})) return source->inputs[0];
    return scale > 0
               ? Op("DequantizeLinear",
                    {node.inputs[0], InputOf(node, scale), InputOf(node, zero)})
               : "";
  }

  std::string WithBias(const std::string& product, const std::string& bias) {
    return bias.empty() ? product : Op("Add", {product, Plain(kBias, bias)});
  }

  std::string Layer(const ModelNode& node, const std::string& scale) {
    const auto in = [&](size_t input) { return InputOf(node, input); };
    if (IsOp(&node, {"Conv", "Gemm", "MatMul"}) ||
        IsMicrosoftOp(&node, {"FusedConv", "FusedGemm"})) {
      std::vector<std::string> inputs = {in(0), Plain(kWeight, in(1))};
      if (!in(2).empty()) inputs.push_back(Plain(kBias, in(2)));
      const std::string activation = node.attrs.GetString("activation");
      if (!in(3).empty() || !IsOneOf(activation, {"", "Sigmoid"})) return "";
      const std::string product =
          Op(node.op_type.substr(
                 node.domain.empty() ? 0 : std::string_view("Fused").size()),
             inputs, Without(node.attrs, {"activation"}));
      return activation.empty() ? product : Op(activation, {product});
    }
    has_changed_ = true;
    if (IsOp(&node, {"ConvInteger", "MatMulInteger"})) {
      const bool convolves = node.op_type == "ConvInteger";
      return Op(convolves ? "Conv" : "MatMul",
                {Features(node, 0, 0),
                 Widened(kWeight, {in(1), scale, in(3)}, convolves ? 0 : -1)},
                node.attrs);
    }
    if (IsMicrosoftOp(&node, {"DynamicQuantizeMatMul"})) {
      return WithBias(
          Op("MatMul", {in(0), Widened(kWeight, {in(1), in(2), in(3)}, -1)}),
          in(4));
    }
    if (IsMicrosoftOp(&node, {"MatMulIntegerToFloat"})) {
      // The two scales may come in either order.
      const bool is_swapped =
          ConstantValue(graph_, in(2)) && !ConstantValue(graph_, in(3));
      return WithBias(
          Op("MatMul",
             {Features(node, 2, 4),
              Widened(kWeight, {in(1), in(is_swapped ? 2 : 3), in(5)}, -1)}),
          in(6));
    }
    if (IsMicrosoftOp(&node, {"MatMulBnb4", "MatMulNBits"})) {
      ModelNode alone = node;
      alone.inputs[0] = kRow;
      alone.inputs.resize(5);
      alone.outputs = {kResult};
      return WithBias(
          Op("MatMul", {in(0), Store(kWeight, {alone}, /*factor=*/true)}),
          in(5));
    }
    return StaticLayer(node);
  }

  std::string StaticLayer(const ModelNode& node) {
    if (!IsOp(&node, {"QLinearConv", "QLinearMatMul"}) &&
        !IsMicrosoftOp(&node, {"QGemm"}))
      return "";
    const bool is_gemm = node.op_type == "QGemm";
    const bool has_rows =
        node.op_type == "QLinearConv" || node.attrs.GetBool("transB");
    std::vector<std::string> inputs = {
        Features(node, 1, 2),
        Widened(kWeight, {InputOf(node, 3), InputOf(node, 4), InputOf(node, 5)},
                has_rows ? 0 : -1)};
    if (const size_t bias = is_gemm ? 6 : 8; !InputOf(node, bias).empty())
      inputs.push_back(WidenedBias(node, bias));
    Attributes attrs = node.attrs;
    if (const Attribute* alpha = node.attrs.Find("alpha"))
      attrs.Set("beta", *alpha);
    return Op(is_gemm ? "Gemm"
                      : node.op_type.substr(std::string_view("QLinear").size()),
              inputs, attrs);
  }

  static constexpr char kWeight[] = "classifier.weight";
  static constexpr char kBias[] = "classifier.bias";
  static constexpr char kRow[] = "benday/row";
  static constexpr char kUnit[] = "benday/unit";
  static constexpr char kResult[] = "benday/result";

  const Registry& registry_;
  const Model& model_;
  const ModelGraph& graph_;
  ModelBuilder b_;
  bool has_changed_ = false;
  int steps_ = 0;
};

}  // namespace

absl::Status MakeTailPlain(const Registry& registry, Model& model,
                           const std::string& output) {
  TailWriter writer(registry, model);
  const std::string plain = writer.Rewrite(output);
  if (plain.empty() || !writer.has_changed()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(Model changed, std::move(writer.builder()).Build());
  for (ModelNode& node : changed.graph.nodes) {
    for (std::string& name : node.outputs) {
      if (name == output || name == plain)
        name = name == plain ? output : plain;
    }
  }
  std::erase_if(changed.graph.value_infos,
                [&](const ValueInfo& info) { return info.name == output; });
  ABSL_RETURN_IF_ERROR(SortAndCheck(changed.graph));
  RemoveUnused(changed.graph);
  model = std::move(changed);
  return absl::OkStatus();
}

}  // namespace benday
