#include "core/ir/verifier.h"

#include <algorithm>
#include <vector>

#include "core/ir/op.h"

namespace benday {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& graph)
      : graph_(graph), defined_(graph.value_count()) {}

  absl::Status Run() {
    for (Value parameter : graph_.parameters()) {
      ABSL_RETURN_IF_ERROR(parameter.type().Validate());
      if (graph_.FindParameter(parameter.name()) != parameter) {
        return Invalid("two parameters are named '", parameter.name(), "'");
      }
    }
    for (const Node* node : graph_.nodes()) {
      if (absl::Status status = CheckNode(*node); !status.ok()) {
        return InContext(node->origin().source, InContext(node->op(), status));
      }
    }
    return CheckResults();
  }

 private:
  bool IsDefined(Value value) const {
    if (value.graph() != &graph_) return false;
    if (value.is_parameter())
      return graph_.parameters()[value.index()] == value;
    return value.producer() == nullptr || defined_[value.id()];
  }

  absl::Status CheckNode(const Node& node) {
    if (node.def().is_macro()) return Invalid("a macro was not expanded");

    for (int i = 0; i < node.input_count(); ++i) {
      if (!IsDefined(node.input(i))) {
        return Invalid("input ", i, " is not defined before it");
      }
    }
    for (const Region& region : node.regions()) {
      ABSL_RETURN_IF_ERROR(Verify(*region));
    }
    for (Value output : node.outputs()) defined_[output.id()] = true;
    // A pass may have changed a region without its node.
    if (node.is_checked() && node.regions().empty()) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(CheckSignature(node));
    ABSL_ASSIGN_OR_RETURN(Types types, node.def().infer(node));
    if (!std::ranges::equal(types, node.outputs(), {}, {}, &Value::type)) {
      return Invalid("its outputs are not of the types that its inputs imply");
    }
    return absl::OkStatus();
  }

  absl::Status CheckResults() const {
    std::vector<bool> tied(graph_.parameters().size());
    for (const auto& [value, name, parameter, weight] : graph_.results()) {
      if (!IsDefined(value)) return Invalid("result '", name, "' is undefined");
      if (!parameter) continue;
      if (parameter.graph() != &graph_ || !parameter.is_parameter()) {
        return Invalid("a result is tied to something that is no parameter");
      }
      if (value.type() != parameter.type()) {
        return Invalid("'", parameter.name(), "' is ",
                       parameter.type().ToString(), ", but takes a result of ",
                       value.type().ToString());
      }
      if (parameter.is(VariableKind::kFrozen)) {
        return Invalid("'", parameter.name(),
                       "' is frozen, but takes a result");
      }
      if (tied[parameter.index()]) {
        return Invalid("two results are tied to '", parameter.name(), "'");
      }
      tied[parameter.index()] = true;
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  std::vector<bool> defined_;  // By value id.
};

}  // namespace

absl::Status Verify(const Graph& graph) { return Verifier(graph).Run(); }

}  // namespace benday
