// Ops that no pass knows by name. They differ only in their traits.

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

absl::StatusOr<Types> Infer(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const TensorType type, CommonType(node.inputs()));
  return Types{type};
}

Values Gate(OpBuilder b, const Node& node) {
  return b.Mul(node.input(0), b.Sigmoid(b.Mul(node.input(0), node.input(1))));
}

void AddOps(Registry& registry) {
  OpDef def = {.key = "com.example.PlainGate",
               .inputs = {2},
               .infer = Infer,
               .decompose = Gate};
  registry.AddOp(def);
  def.key = "com.example.Gate";
  def.roles = {InputRole::kData, InputRole::kWeight};
  def.elementwise = true;
  registry.AddOp(def);
  def.key = "com.example.SetGate";
  def.roles = {InputRole::kData, InputRole::kSetting};
  registry.AddOp(def);
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddOps(registry); }
