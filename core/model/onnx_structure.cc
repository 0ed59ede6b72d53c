#include "core/model/internal/onnx_structure.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "core/base/tensor_type.h"
#include "core/model/internal/nesting.h"
#include "onnx/onnx_pb.h"

namespace benday {
namespace {

using onnx::AttributeProto;
using onnx::FunctionProto;
using onnx::NodeProto;
using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;

constexpr int64_t kMaxNodes = 1'000'000;
constexpr int kMaxAttributes = 256;
constexpr int kMaxCallDepth = 100;
constexpr int64_t kMaxCopiedBytes = 1'000'000'000;

size_t LongestName(const NodeProto& node) {
  size_t longest = 0;
  for (const auto* names : {&node.input(), &node.output()}) {
    for (const std::string& name : *names) {
      longest = std::max(longest, name.size());
    }
  }
  return longest;
}

template <typename Repeated>
const AttributeProto* FindNamed(const Repeated& attributes,
                                std::string_view name) {
  const auto found = std::ranges::find_if(
      attributes, [&](const auto& each) { return each.name() == name; });
  return found != attributes.end() ? &*found : nullptr;
}

// Visits each node as often as inlining would copy it. A graph can be passed to
// a function as an attribute, so sizes cannot be summed function by function.
class Expansion {
 public:
  absl::Status Check(const onnx::ModelProto& model) {
    for (const FunctionProto& proto : model.functions()) {
      const auto bytes = static_cast<int64_t>(proto.SpaceUsedLong());
      const std::string key =
          FunctionKey(proto.domain(), proto.name(), proto.overload());
      if (!functions_.emplace(key, Function{&proto, bytes}).second) {
        return Invalid("the function '", proto.name(), "' is defined twice");
      }
      if (proto.attribute_proto_size() > kMaxAttributes) {
        return TooManyAttributes(proto.name());
      }
      copied_bytes_ -= bytes;  // The first copy is the file's own.
    }
    return Visit(model.graph().node(), nullptr, 0);
  }

 private:
  struct Function {
    const FunctionProto* proto;
    int64_t bytes;
  };

  // The call whose body a node is written in.
  struct Call {
    const NodeProto& node;
    const FunctionProto& function;
    const Call* caller;
    size_t longest_name;  // Of those that may replace the body's own.
  };

  static absl::Status TooManyAttributes(const std::string& op) {
    return Invalid("'", op, "' has more than the limit of ", kMaxAttributes,
                   " attributes");
  }

  absl::Status Copy(size_t bytes) {
    copied_bytes_ += static_cast<int64_t>(bytes);
    if (copied_bytes_ <= kMaxCopiedBytes) return absl::OkStatus();
    return Invalid("its functions expand to more than the limit of ",
                   BytesToString(kMaxCopiedBytes));
  }

  absl::Status Visit(const Nodes& nodes, const Call* call, int depth) {
    ABSL_RETURN_IF_ERROR(CheckNesting(depth));
    for (const NodeProto& node : nodes) {
      if (++nodes_ > kMaxNodes) {
        return Invalid(
            "it has more than the limit of ", kMaxNodes, " nodes",
            functions_.empty() ? "" : " with its functions expanded");
      }
      if (node.attribute_size() > kMaxAttributes) {
        return TooManyAttributes(node.op_type());
      }
      if (call != nullptr) {
        ABSL_RETURN_IF_ERROR(Copy(call->longest_name *
                                  (node.input_size() + node.output_size())));
      }
      for (const AttributeProto& attribute : node.attribute()) {
        ABSL_RETURN_IF_ERROR(Visit(attribute, call, depth));
      }
      const auto function = functions_.find(
          FunctionKey(node.domain(), node.op_type(), node.overload()));
      if (function != functions_.end()) {
        ABSL_RETURN_IF_ERROR(Enter(node, function->second, call, depth));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Visit(const AttributeProto& attribute, const Call* call,
                     int depth) {
    if (const std::string& name = attribute.ref_attr_name();
        !name.empty() && call != nullptr) {
      const AttributeProto* given = FindNamed(call->node.attribute(), name);
      const AttributeProto* fallback =
          FindNamed(call->function.attribute_proto(), name);
      // What the caller gives may refer to an attribute that it lacks itself.
      if (given != nullptr) {
        ABSL_RETURN_IF_ERROR(Substitute(*given, call->caller, depth));
      }
      if (fallback != nullptr &&
          (given == nullptr || !given->ref_attr_name().empty())) {
        const Call inside = {NodeProto::default_instance(),
                             FunctionProto::default_instance(), call,
                             call->longest_name};
        return Substitute(*fallback, &inside, depth);
      }
      return absl::OkStatus();
    }
    if (attribute.has_g()) {
      ABSL_RETURN_IF_ERROR(Visit(attribute.g().node(), call, depth + 1));
    }
    for (const onnx::GraphProto& graph : attribute.graphs()) {
      ABSL_RETURN_IF_ERROR(Visit(graph.node(), call, depth + 1));
    }
    return absl::OkStatus();
  }

  absl::Status Substitute(const AttributeProto& attribute, const Call* call,
                          int depth) {
    ABSL_RETURN_IF_ERROR(Copy(attribute.SpaceUsedLong()));
    return Visit(attribute, call, depth);
  }

  absl::Status Enter(const NodeProto& node, const Function& function,
                     const Call* caller, int depth) {
    for (const Call* outer = caller; outer != nullptr; outer = outer->caller) {
      if (&outer->function == function.proto) {
        return Invalid("the function '", node.op_type(), "' is recursive");
      }
    }
    if (++open_calls_ > kMaxCallDepth) {
      return Invalid("functions are nested more than ", kMaxCallDepth, " deep");
    }
    ABSL_RETURN_IF_ERROR(Copy(function.bytes));
    const Call call = {node, *function.proto, caller,
                       std::max(LongestName(node),
                                caller != nullptr ? caller->longest_name : 0)};
    ABSL_RETURN_IF_ERROR(Visit(function.proto->node(), &call, depth));
    --open_calls_;
    return absl::OkStatus();
  }

  std::map<std::string, Function> functions_;
  int64_t nodes_ = 0;
  int64_t copied_bytes_ = 0;
  int open_calls_ = 0;
};

}  // namespace

std::string FunctionKey(const std::string& domain, const std::string& name,
                        const std::string& overload) {
  return absl::StrCat(domain == "ai.onnx" ? "" : domain, "::", name,
                      overload.empty() ? "" : "::", overload);
}

absl::Status CheckStructure(const onnx::ModelProto& model) {
  return Expansion().Check(model);
}

}  // namespace benday
