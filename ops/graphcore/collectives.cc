// Ops that combine the values of replicas.

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "ops/graphcore/families.h"

namespace benday::graphcore {
namespace {

// The attributes of a collective for the node's group of replicas.
Attributes GroupOf(OpBuilder b, const Node& node, int64_t replicas) {
  constexpr std::array kTypes = {"All", "Consecutive", "Orthogonal",
                                 "Ungrouped"};
  const Ints scope =
      b.builder().origin().notes.GetInts("__collectiveCommGroup", {0, 0});
  if (!Require(
          b,
          scope.size() == 2 && scope[0] >= 0 && scope[0] < std::ssize(kTypes),
          "__collectiveCommGroup must be a type and a size")) {
    return {};
  }
  const std::string type =
      node.attrs().GetString("group_type", kTypes[scope[0]]);
  int64_t size = type == "Ungrouped" ? 1 : replicas;
  if (type == "Consecutive" || type == "Orthogonal") {
    size = node.attrs().GetInt("group_size", scope[1]);
  } else {
    Require(b, type == "All" || type == "Ungrouped", "there is no group type '",
            type, "'");
  }
  if (!Require(b, size > 0 && replicas % size == 0, replicas,
               " replicas cannot be divided into groups of ", size)) {
    return {};
  }
  return {{"replicas", replicas},
          {"group_size", size},
          {"group_stride", type == "Orthogonal" ? replicas / size : 1}};
}

Value Combine(OpBuilder b, const Node& node, op::Key key) {
  const Value x = node.input();
  const ImportContext* context = b.builder().context();
  const int64_t replicas = context != nullptr ? context->replicas() : 1;
  if (replicas == 0) {  // The model is still being built.
    if (key == op::kAllReduce) return x;
    return b.builder().FailWith(
        Unsupported("its shape depends on the number of replicas"));
  }
  Attributes attrs = GroupOf(b, node, replicas);
  const int64_t members = attrs.GetInt("group_size");
  const std::string name = node.attrs().GetString("operator", "Add");
  if (name == "Local") {
    if (key == op::kAllReduce) return x;
    return members == 1 ? b.Reshape(x, {x.size()})
                        : b.Emit(op::kShard, x, attrs);
  }
  const std::map<std::string, std::string> combiners = {
      {"Add", "add"},        {"Mean", "add"},     {"SquareAdd", "add"},
      {"Mul", "mul"},        {"Min", "min"},      {"Max", "max"},
      {"LogicalAnd", "min"}, {"LogicalOr", "max"}};
  if (!Require(b, combiners.contains(name), "there is no collective operator '",
               name, "'")) {
    return {};
  }
  Value y = name == "Mean" || name == "SquareAdd" ? b.Widen(x) : x;
  if (name == "SquareAdd") y = b.Square(y);
  if (name.starts_with("Logical")) y = b.Cast(y, DType::kBool);
  if (members > 1) {
    y = b.Emit(key, y, attrs.Set("combine", combiners.at(name)));
  } else if (key == op::kReduceScatter) {
    y = b.Reshape(y, {y.size()});
  }
  if (name == "Mean") y = b.Div(y, static_cast<double>(members));
  return b.Cast(y, x.dtype());
}

}  // namespace

void AddCollectives(Registry& registry) {
  constexpr char kAttributes[] =
      "group_size:int? group_type:string? operator:string?";
  AddMacro(registry, "ReplicatedAllReduce", {1}, kAttributes,
           [](OpBuilder b, const Node& node) {
             return Combine(b, node, op::kAllReduce);
           });
  AddMacro(registry, "ReplicatedReduceScatter", {1}, kAttributes,
           [](OpBuilder b, const Node& node) {
             return Combine(b, node, op::kReduceScatter);
           });
}

}  // namespace benday::graphcore
