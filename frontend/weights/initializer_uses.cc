#include "frontend/weights/initializer_uses.h"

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
#include "frontend/weights/quantization.h"

namespace benday {
namespace {

using Kind = InitializerUse::Kind;
using Names = std::set<std::string_view>;

struct Role {
  Kind kind = Kind::kOperand;
  std::string_view noun = "an operand";
  InputRole operand = InputRole::kData;
};

constexpr Role kRoles[] = {
    {},
    {Kind::kSetting, "a setting", InputRole::kSetting},
    {Kind::kStatistic, "a running statistic", InputRole::kStatistic},
    {Kind::kDeclared, "a weight", InputRole::kWeight},
    {Kind::kWeight, "a matrix", InputRole::kMatrix},
    {Kind::kWeight, "the filter", InputRole::kFilter},
    {Kind::kWeight, "the table", InputRole::kTable},
    {Kind::kWeight, "the scale", InputRole::kScale},
    {Kind::kWeight, "the bias", InputRole::kBias},
    {Kind::kLearned, "the slope", InputRole::kSlope},
    {Kind::kOperand, "the codes", InputRole::kCodes},
    {Kind::kSetting, "a scale or zero point", InputRole::kCodeScale}};

bool CastsAwayGradient(const ModelNode& node) {
  if (!IsOp(&node, {"Cast"})) return false;
  const std::optional<DType> to = DTypeFromOnnx(node.attrs.GetInt("to"));
  return to && !IsFloat(*to);
}

// A node with the definition of its op. One that no plugin defines has no
// traits.
struct DefinedNode {
  const ModelNode& node;
  const OpDef& def;
  bool stops_gradient;

  Role RoleOfInput(size_t input) const {
    return *std::ranges::find(
        kRoles, stops_gradient ? InputRole::kSetting : def.RoleOf(input),
        &Role::operand);
  }

  bool Rearranges() const {
    return def.rearranges && !node.inputs.empty() && !stops_gradient;
  }
};

class UseFinder {
 public:
  UseFinder(const Registry& registry, const ModelGraph& graph,
            const std::vector<std::string>& roots)
      : quantization_(registry, graph), reached_(roots.begin(), roots.end()) {
    for (const ModelNode* node : AllNodes(graph)) {
      const OpDef* def = registry.FindOp(node->OpKey());
      nodes_.push_back(
          {*node, def != nullptr ? *def : unknown_,
           CastsAwayGradient(*node) &&
               !quantization_.cast_biases.contains(node->outputs[0])});
    }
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
    for (const DefinedNode& node : std::views::reverse(nodes_))
      MarkReached(node);
    for (const DefinedNode& node : nodes_) {
      RecordUses(node);
      MarkOutputs(node);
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

  void MarkReached(const DefinedNode& defined) {
    const ModelNode& node = defined.node;
    if (!AnyIn(node.outputs, reached_)) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (defined.RoleOfInput(i).kind != Kind::kSetting) {
        reached_.insert(node.inputs[i]);
      }
    }
    for (const ModelGraph* subgraph : node.Subgraphs()) {
      for (const ValueInfo& output : subgraph->outputs) {
        reached_.insert(output.name);
      }
    }
  }

  void MarkOutputs(const DefinedNode& defined) {
    const ModelNode& node = defined.node;
    if (ReadsOnlyShape(node) || node.outputs.empty()) return;
    const bool moves = defined.Rearranges();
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
    if (defined.def.effort == Effort::kProduct) {
      products_.insert(node.outputs[0]);
    }
    if (IsOp(&node, {"Softmax"}) ||
        (moves && chances_.contains(node.inputs[0]))) {
      chances_.insert(node.outputs[0]);
    }
  }

  Role RoleInContext(const DefinedNode& defined, size_t input) const {
    const ModelNode& node = defined.node;
    const Role role = defined.RoleOfInput(input);
    if (role.kind == Kind::kStatistic) return role;
    if (!AnyIn(node.outputs, reached_)) return {Kind::kUnreached};
    if (quantization_.fixed.contains(node.inputs[input])) {
      return {Kind::kSetting, "a scale or zero point"};
    }
    if (IsOp(&node, {"Add"}) && AnyIn(node.inputs, products_)) {
      return {Kind::kBias, "the bias", InputRole::kBias};
    }
    // Exporters spell a group normalisation this way.
    if (IsOp(&node, {"Mul", "Add"}) && NormalizedFirst(node)) {
      return node.op_type == "Mul"
                 ? Role{Kind::kAffine, "the scale", InputRole::kScale}
                 : Role{Kind::kAffine, "the bias", InputRole::kBias};
    }
    if (IsOp(&node, {"Sub", "Div"}) && raw_.contains(node.inputs[0])) {
      return {Kind::kPreprocessing};
    }
    return role;
  }

  void RecordUses(const DefinedNode& defined) {
    const ModelNode& node = defined.node;
    const bool joins = IsOp(&node, {"Concat"}) && !AnyIn(node.inputs, varying_);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto sources = sources_.find(node.inputs[i]);
      if (sources == sources_.end() || ReadsOnlyShape(node)) continue;
      if (joins || (i == 0 && defined.Rearranges())) {
        for (const std::string& output : node.outputs) {
          if (output.empty()) continue;
          sources_[output].insert(sources->second.begin(),
                                  sources->second.end());
        }
        continue;
      }
      const Role role = RoleInContext(defined, i);
      for (std::string_view source : sources->second) {
        uses_.find(source)->second.push_back(
            {role.kind, absl::StrCat(role.noun, " of ", node.Describe()), &node,
             i, role.operand, chances_.contains(node.inputs[0])});
      }
    }
  }

  const OpDef unknown_;
  const Quantization quantization_;
  std::vector<DefinedNode> nodes_;
  Names reached_;     // A gradient flows back to these.
  Names varying_;     // Depend on the elements of an input.
  Names raw_;         // Inputs, at most rearranged, shifted and scaled.
  Names normalized_;  // By instance, and then at most reshaped and scaled.
  Names products_;    // Of a matrix or a filter.
  Names chances_;     // Of a Softmax.

  // The initializers that a tensor is a rearrangement of.
  std::map<std::string_view, Names> sources_;
  InitializerUses uses_;
};

}  // namespace

InitializerUses FindInitializerUses(const Registry& registry,
                                    const ModelGraph& graph,
                                    const std::vector<std::string>& roots) {
  return UseFinder(registry, graph, roots).Find();
}

}  // namespace benday
