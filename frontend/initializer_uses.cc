#include "frontend/initializer_uses.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/model_queries.h"

namespace benday {
namespace {

using Kind = InitializerUse::Kind;
using Names = std::set<std::string_view>;

struct Role {
  Kind kind = Kind::kOperand;
  std::string_view noun = "an operand";
};

// The roles of the first inputs of some ops, a letter for each: an operand (.),
// a setting (-), a running statistic (r), or a matrix, filter, table, scale,
// bias or learned slope. Further inputs are settings.
constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
    {"Attention", "...-.."},
    {"BatchNormalization", ".sbrr"},
    {"CastLike", "."},
    {"Clip", "."},
    {"Conv", ".fb"},
    {"ConvTranspose", ".fb"},
    {"DeformConv", ".f.b."},
    {"DequantizeLinear", ""},
    {"Dropout", "."},
    {"Einsum", "mmmm"},
    {"GRU", ".mmb-."},
    {"Gather", "t"},
    {"Gemm", "mmb"},
    {"GroupNormalization", ".sb"},
    {"InstanceNormalization", ".sb"},
    {"LSTM", ".mmb-..s"},
    {"LayerNormalization", ".sb"},
    {"MatMul", "mm"},
    {"NegativeLogLikelihoodLoss", "."},
    {"PRelu", ".l"},
    {"Pad", "."},
    {"QuantizeLinear", ""},
    {"RMSNormalization", ".s"},
    {"RNN", ".mmb-."},
    {"Resize", "."},
    {"RotaryEmbedding", "."},
    {"SoftmaxCrossEntropyLoss", "."},
    {"Upsample", "."},
};

Role RoleOfLetter(char letter) {
  switch (letter) {
    case 'm':
      return {Kind::kWeight, "a matrix"};
    case 'f':
      return {Kind::kWeight, "the filter"};
    case 't':
      return {Kind::kWeight, "the table"};
    case 's':
      return {Kind::kWeight, "the scale"};
    case 'b':
      return {Kind::kWeight, "the bias"};
    case 'l':
      return {Kind::kLearned, "the slope"};
    case 'r':
      return {Kind::kStatistic, "a running statistic"};
    case '-':
      return {Kind::kSetting, "a setting"};
    default:
      return {};
  }
}

bool HasNoGradient(const ModelNode& node) {
  if (IsOp(&node, {"Cast"})) {
    const std::optional<DType> to = DTypeFromOnnx(node.attrs.GetInt("to"));
    return to && !IsFloat(*to);
  }
  return ReadsOnlyShape(node) ||
         IsOp(&node, {"ArgMax", "ArgMin", "Bernoulli", "Equal", "Greater",
                      "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual",
                      "NonMaxSuppression", "NonZero", "OneHot", "Range"});
}

Role RoleOfInput(const ModelNode& node, size_t input) {
  if (HasNoGradient(node)) return RoleOfLetter('-');
  for (const auto& [op_type, letters] : kSignatures) {
    if (IsOp(&node, {op_type})) {
      return RoleOfLetter(input < letters.size() ? letters[input] : '-');
    }
  }
  return {};
}

bool Rearranges(const ModelNode& node) {
  return !HasNoGradient(node) && !node.inputs.empty() &&
         IsOp(&node,
              {"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape",
               "SequenceAt", "Slice", "Split", "SplitToSequence", "Squeeze",
               "Tile", "Transpose", "Unsqueeze"});
}

class UseFinder {
 public:
  UseFinder(const ModelGraph& graph, const std::vector<std::string>& roots)
      : nodes_(AllNodes(graph)), reached_(roots.begin(), roots.end()) {
    for (const ValueInfo& input : graph.inputs) varying_.insert(input.name);
    for (const Initializer& initializer : graph.initializers) {
      varying_.erase(initializer.name);
      if (!IsFloat(initializer.tensor.dtype())) continue;
      sources_[initializer.name] = {initializer.name};
      std::vector<InitializerUse>& uses = uses_[initializer.name];
      if (reached_.contains(initializer.name)) {
        uses.push_back({Kind::kOperand, "an output"});
      }
    }
    raw_ = varying_;
  }

  InitializerUses Find() && {
    for (const ModelNode* node : std::views::reverse(nodes_)) {
      MarkReached(*node);
    }
    for (const ModelNode* node : nodes_) {
      RecordUses(*node);
      MarkOutputs(*node);
    }
    return std::move(uses_);
  }

 private:
  static bool AnyIn(const std::vector<std::string>& names, const Names& set) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return !name.empty() && set.contains(name);
    });
  }

  bool NormalizedFirst(const ModelNode& node) const {
    return !node.inputs.empty() && normalized_.contains(node.inputs[0]);
  }

  void MarkReached(const ModelNode& node) {
    if (!AnyIn(node.outputs, reached_)) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (RoleOfInput(node, i).kind != Kind::kSetting) {
        reached_.insert(node.inputs[i]);
      }
    }
    for (const ModelGraph* subgraph : node.Subgraphs()) {
      for (const ValueInfo& output : subgraph->outputs) {
        reached_.insert(output.name);
      }
    }
  }

  void MarkOutputs(const ModelNode& node) {
    if (ReadsOnlyShape(node) || node.outputs.empty()) return;
    const bool moves = Rearranges(node);
    if (moves ? varying_.contains(node.inputs[0])
              : AnyIn(node.inputs, varying_)) {
      varying_.insert(node.outputs.begin(), node.outputs.end());
    }
    if ((moves || IsOp(&node, {"Sub", "Div"})) && !node.inputs.empty() &&
        raw_.contains(node.inputs[0])) {
      raw_.insert(node.outputs[0]);
    }
    if (IsOp(&node, {"InstanceNormalization"}) ||
        (IsOp(&node, {"Reshape", "Mul"}) && NormalizedFirst(node))) {
      normalized_.insert(node.outputs[0]);
    }
    if (IsOp(&node, {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum"})) {
      products_.insert(node.outputs[0]);
    }
    if (IsOp(&node, {"Softmax"}) ||
        (moves && chances_.contains(node.inputs[0]))) {
      chances_.insert(node.outputs[0]);
    }
    if (IsOp(&node,
             {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"}) ||
        (moves && quantized_.contains(node.inputs[0]))) {
      quantized_.insert(node.outputs.begin(), node.outputs.end());
    }
  }

  Role RoleInContext(const ModelNode& node, size_t input) const {
    const Role role = RoleOfInput(node, input);
    if (role.kind == Kind::kStatistic) return role;
    if (!AnyIn(node.outputs, reached_)) return {Kind::kUnreached};
    if (IsOp(&node, {"Mul"}) && AnyIn(node.inputs, quantized_)) {
      return {Kind::kSetting, "a scale of quantisation"};
    }
    if (IsOp(&node, {"Add"}) && AnyIn(node.inputs, products_)) {
      return {Kind::kBias, "the bias"};
    }
    // Exporters spell a group normalisation this way.
    if (IsOp(&node, {"Mul", "Add"}) && NormalizedFirst(node)) {
      return {Kind::kAffine, node.op_type == "Mul" ? "the scale" : "the bias"};
    }
    if (IsOp(&node, {"Sub", "Div"}) && raw_.contains(node.inputs[0])) {
      return {Kind::kPreprocessing};
    }
    return role;
  }

  void RecordUses(const ModelNode& node) {
    const bool joins = IsOp(&node, {"Concat"}) && !AnyIn(node.inputs, varying_);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto sources = sources_.find(node.inputs[i]);
      if (sources == sources_.end() || ReadsOnlyShape(node)) continue;
      if (joins || (i == 0 && Rearranges(node))) {
        for (const std::string& output : node.outputs) {
          if (output.empty()) continue;
          sources_[output].insert(sources->second.begin(),
                                  sources->second.end());
        }
        continue;
      }
      const Role role = RoleInContext(node, i);
      for (std::string_view source : sources->second) {
        uses_.find(source)->second.push_back(
            {role.kind, absl::StrCat(role.noun, " of ", node.Describe()), &node,
             i, chances_.contains(node.inputs[0])});
      }
    }
  }

  std::vector<const ModelNode*> nodes_;
  Names reached_;     // A gradient flows back to these.
  Names varying_;     // Depend on the elements of an input.
  Names raw_;         // Inputs, at most rearranged, shifted and scaled.
  Names normalized_;  // By instance, and then at most reshaped and scaled.
  Names products_;    // Of a matrix or a filter.
  Names chances_;     // Of a Softmax.
  Names quantized_;   // Integers that stand for floats, and their scales.

  // The initializers that a tensor is a rearrangement of.
  std::map<std::string_view, Names> sources_;
  InitializerUses uses_;
};

}  // namespace

InitializerUses FindInitializerUses(const ModelGraph& graph,
                                    const std::vector<std::string>& roots) {
  return UseFinder(graph, roots).Find();
}

}  // namespace benday
