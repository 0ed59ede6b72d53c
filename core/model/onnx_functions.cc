// ONNX's inliner ignores the defaults of a function's attributes, and skips a
// function that imports another opset. So it is given copies that have neither.

#include "core/model/internal/onnx_functions.h"

#include <algorithm>
#include <exception>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "core/model/function_defaults.h"
#include "core/model/internal/onnx_opsets.h"
#include "core/model/internal/onnx_structure.h"
#include "onnx/inliner/inliner.h"
#include "onnx/onnx_pb.h"

namespace benday {
namespace {

using google::protobuf::RepeatedPtrField;
using onnx::AttributeProto;
using onnx::FunctionProto;
using onnx::NodeProto;
using Names = std::set<std::string>;

// Makes a copy of each function for each set of attributes that its calls give.
class Specializer {
 public:
  explicit Specializer(onnx::ModelProto& model)
      : model_(model), opsets_(ReadOpsets(model.opset_import())) {
    originals_.Swap(model.mutable_functions());
    for (const FunctionProto& function : originals_) {
      by_key_[FunctionKey(function.domain(), function.name(),
                          function.overload())] = &function;
    }
  }

  absl::Status Run() {
    return Visit(*model_.mutable_graph()->mutable_node(), {});
  }

 private:
  // Where a node is written. Outside any function, this is empty.
  struct Scope {
    const FunctionProto* function = nullptr;
    Opsets opsets;
    Names given;
    bool in_default = false;
  };

  absl::Status Visit(RepeatedPtrField<NodeProto>& nodes, const Scope& scope) {
    for (NodeProto& node : nodes) {
      ABSL_RETURN_IF_ERROR(SettleAttributes(node, scope));
      const auto callee = by_key_.find(
          FunctionKey(node.domain(), node.op_type(), node.overload()));
      ABSL_RETURN_IF_ERROR(callee != by_key_.end()
                               ? Redirect(node, *callee->second)
                               : AdoptOpset(node, scope));
    }
    return absl::OkStatus();
  }

  absl::Status Visit(AttributeProto& attribute, const Scope& scope) {
    if (attribute.has_g()) {
      ABSL_RETURN_IF_ERROR(
          Visit(*attribute.mutable_g()->mutable_node(), scope));
    }
    for (onnx::GraphProto& graph : *attribute.mutable_graphs()) {
      ABSL_RETURN_IF_ERROR(Visit(*graph.mutable_node(), scope));
    }
    return absl::OkStatus();
  }

  // A reference to what the call does not give becomes the default, or goes.
  absl::Status SettleAttributes(NodeProto& node, const Scope& scope) {
    RepeatedPtrField<AttributeProto> written;
    written.Swap(node.mutable_attribute());
    for (AttributeProto& attribute : written) {
      const std::string& source = attribute.ref_attr_name();
      if (source.empty() || scope.function == nullptr ||
          scope.given.contains(source)) {
        ABSL_RETURN_IF_ERROR(Visit(attribute, scope));
        *node.add_attribute() = std::move(attribute);
        continue;
      }
      const auto& defaults = scope.function->attribute_proto();
      const auto found = std::ranges::find_if(
          defaults, [&](const auto& each) { return each.name() == source; });
      if (found == defaults.end()) continue;
      if (scope.in_default || !found->ref_attr_name().empty()) {
        return Invalid("a default of the function '", scope.function->name(),
                       "' refers to an attribute");
      }
      AttributeProto& value = *node.add_attribute() = *found;
      value.set_name(attribute.name());
      value.set_doc_string(kIsFunctionDefault);
      ABSL_RETURN_IF_ERROR(
          Visit(value, {scope.function, scope.opsets, {}, true}));
    }
    return absl::OkStatus();
  }

  absl::Status Redirect(NodeProto& call, const FunctionProto& function) {
    Names given;
    for (const AttributeProto& each : call.attribute())
      given.insert(each.name());
    const auto [known, is_new] =
        overloads_.try_emplace({&function, given}, UnusedOverload(function));
    call.set_overload(known->second);
    if (!is_new) return absl::OkStatus();
    FunctionProto& copy = *model_.add_functions() = function;
    copy.set_overload(known->second);
    copy.clear_attribute_proto();
    copy.clear_opset_import();
    return Visit(*copy.mutable_node(),
                 {&function, ReadOpsets(function.opset_import()), given});
  }

  std::string UnusedOverload(const FunctionProto& function) const {
    return absl::StrCat(function.overload(), "#", overloads_.size());
  }

  absl::Status AdoptOpset(const NodeProto& node, const Scope& scope) {
    const auto own = scope.opsets.find(NormalDomain(node.domain()));
    if (own == scope.opsets.end()) return absl::OkStatus();
    const auto& [domain, version] = *own;
    const std::string context =
        absl::StrCat("the function '", scope.function->name(), "'");
    ABSL_RETURN_IF_ERROR(InContext(context, CheckOpsetExists(domain, version)));
    const auto [target, is_new] = opsets_.insert(*own);
    if (is_new) {
      onnx::OperatorSetIdProto& added = *model_.add_opset_import();
      added.set_domain(domain);
      added.set_version(version);
    }
    if (target->second == version) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(CheckOpsetExists(domain, target->second));
    if (KeepsMeaning(node, version, target->second)) return absl::OkStatus();
    return Unsupported(context, " has ", node.op_type(), " of opset ", version,
                       ", which is not the same op at the model's opset ",
                       target->second, "; export both at one opset");
  }

  onnx::ModelProto& model_;
  Opsets opsets_;
  RepeatedPtrField<FunctionProto> originals_;
  std::map<std::string, const FunctionProto*> by_key_;
  std::map<std::pair<const FunctionProto*, Names>, std::string> overloads_;
};

}  // namespace

absl::Status ExpandFunctions(onnx::ModelProto& model) {
  if (model.functions().empty()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(Specializer(model).Run());
  // A node may have named an overload that only now exists.
  ABSL_RETURN_IF_ERROR(CheckStructure(model));
  try {
    onnx::inliner::InlineLocalFunctions(model);
  } catch (const std::exception& error) {
    return Invalid("its functions cannot be expanded: ", error.what());
  }
  return absl::OkStatus();
}

}  // namespace benday
