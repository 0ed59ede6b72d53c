#include "core/model/internal/onnx_opsets.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/fork.h"
#include "onnx/defs/schema.h"

namespace benday {
namespace {

using onnx::OpSchema;
using Formals = std::vector<OpSchema::FormalParameter>;

// Broadcasting and training modes were spelt differently before it.
constexpr int64_t kFirstModernOpset = 7;

// The versions at which ONNX changed an op in a way that the names of its
// inputs and the defaults of its attributes do not show.
constexpr auto kHiddenChanges =
    std::to_array<std::pair<std::string_view, int>>({
        {"Attention", 24},
        {"BatchNormalization", 14},
        {"Cast", 24},
        {"CastLike", 24},
        {"Clip", 11},
        {"DFT", 20},
        {"Dropout", 10},
        {"Dropout", 12},
        {"GridSample", 20},
        {"GroupNormalization", 21},
        {"Hardmax", 13},
        {"LogSoftmax", 13},
        {"Resize", 11},
        {"RoiAlign", 16},
        {"Scan", 9},
        {"Softmax", 13},
        {"Split", 18},
    });

const onnx::AttributeProto* Find(const onnx::NodeProto& node,
                                 std::string_view name) {
  const auto found = std::ranges::find_if(
      node.attribute(), [&](const auto& each) { return each.name() == name; });
  return found != node.attribute().end() ? &*found : nullptr;
}

// The usual uses of some of those ops are not affected.
bool EscapesChange(const onnx::NodeProto& node) {
  if (node.op_type() == "Split") return node.input_size() > 1;
  if (node.op_type() == "Cast") {
    const onnx::AttributeProto* to = Find(node, "to");
    return to != nullptr && to->has_i() &&
           to->i() != onnx::TensorProto::FLOAT8E4M3FNUZ &&
           to->i() != onnx::TensorProto::FLOAT8E5M2FNUZ;
  }
  const onnx::AttributeProto* axis = Find(node, "axis");
  return node.op_type().ends_with("max") && axis != nullptr && axis->i() == -1;
}

bool HaveSameRoles(int count, const Formals& from, const Formals& to) {
  const size_t used = std::min<size_t>(count, from.size());
  return used <= to.size() &&
         std::equal(from.begin(), from.begin() + static_cast<int>(used),
                    to.begin(), [](const auto& a, const auto& b) {
                      return a.GetName() == b.GetName();
                    });
}

bool FitsOperands(const onnx::NodeProto& node, const OpSchema& from,
                  const OpSchema& to) {
  return node.input_size() >= to.min_input() &&
         node.output_size() >= to.min_output() &&
         HaveSameRoles(node.input_size(), from.inputs(), to.inputs()) &&
         HaveSameRoles(node.output_size(), from.outputs(), to.outputs());
}

bool FitsAttributes(const onnx::NodeProto& node, const OpSchema& from,
                    const OpSchema& to) {
  const auto is_kept = [&](const onnx::AttributeProto& given) {
    return given.name().starts_with("__") ||
           to.attributes().contains(given.name());
  };
  const auto is_settled = [&](const auto& entry) {
    const auto& [name, now] = entry;
    if (Find(node, name) != nullptr) return true;
    const auto before = from.attributes().find(name);
    return !now.required && (before == from.attributes().end() ||
                             before->second.default_value.SerializeAsString() ==
                                 now.default_value.SerializeAsString());
  };
  return std::ranges::all_of(node.attribute(), is_kept) &&
         std::ranges::all_of(to.attributes(), is_settled);
}

}  // namespace

const OpSchema* FindSchema(const std::string& domain,
                           const std::string& op_type, int64_t version) {
  if (!std::in_range<int>(version)) return nullptr;
  const ForkDelay delay;  // The first call builds them all.
  return onnx::OpSchemaRegistry::Schema(op_type, static_cast<int>(version),
                                        domain);
}

absl::Status CheckOpsetExists(const std::string& domain, int64_t version) {
  const auto& ranges =
      onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto range = ranges.find(domain);
  if (range == ranges.end()) return absl::OkStatus();
  const auto [oldest, newest] = range->second;
  if (version >= oldest && version <= newest) return absl::OkStatus();
  return Unsupported("it uses opset ", version, " of ",
                     domain.empty() ? "ai.onnx" : domain,
                     ", but only those from ", oldest, " to ", newest,
                     " are known; export it at one of these");
}

bool KeepsMeaning(const onnx::NodeProto& node, int64_t from, int64_t to) {
  const std::string domain = NormalDomain(node.domain());
  const OpSchema* before = FindSchema(domain, node.op_type(), from);
  const OpSchema* after = FindSchema(domain, node.op_type(), to);
  if (before == nullptr || after == nullptr) return false;
  if (before == after) return true;
  const auto [low, high] = std::minmax(from, to);
  const auto is_crossed = [&](const auto& change) {
    return change.first == node.op_type() && low < change.second &&
           change.second <= high;
  };
  return domain.empty() && low >= kFirstModernOpset && !after->Deprecated() &&
         (std::ranges::none_of(kHiddenChanges, is_crossed) ||
          EscapesChange(node)) &&
         FitsOperands(node, *before, *after) &&
         FitsAttributes(node, *before, *after);
}

}  // namespace benday
