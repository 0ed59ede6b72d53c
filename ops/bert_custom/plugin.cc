// The ops that PopART programs for BERT take from a library for Poplar.

#include "core/plugin/plugin.h"

#include <cstdint>
#include <string>
#include <vector>

#include "ops/macro_rules.h"

namespace benday {
namespace {

Value PreventConstFolding(OpBuilder /*b*/, const Node& node) {
  return node.input();
}

Value EmbeddingGather(OpBuilder b, const Node& node) {
  return b.Emit("onnx.Gather", node.inputs());
}

// Separates the sequences that are packed into a row. The scores give only
// their shape.
Value AttentionMask(OpBuilder b, const Node& node) {
  constexpr double kFarBelow = -10000;
  const Value scores = node.input(1);
  const int64_t rows = scores.dim(0);
  const int64_t length = scores.dim(-1);
  const std::string type = node.attrs().GetString("dataType", "FLOAT");
  if (!Require(b, type == "FLOAT" || type == "FLOAT16",
               "dataType must be FLOAT or FLOAT16, not '", type, "'") ||
      !Require(b, scores.rank() == 4 && scores.dim(2) == length,
               "the scores must be [rows, heads, length, length], not ",
               ShapeToString(scores.shape())) ||
      !Require(b, node.input().size() == rows * length, "it needs ",
               rows * length, " ids, not ", node.input().size())) {
    return {};
  }
  Value ids = b.StopGradient(node.input());
  ids = IsFloat(ids.dtype()) ? b.Widen(ids) : b.Cast(ids, DType::kI64);
  const Value apart = b.Abs(b.Sub(b.Reshape(ids, {rows, 1, length, 1}),
                                  b.Reshape(ids, {rows, 1, 1, length})));
  return b.Cast(b.Mul(b.Tanh(b.Cast(apart, DType::kF32)), kFarBelow),
                type == "FLOAT" ? DType::kF32 : DType::kF16);
}

void AddAll(Registry& registry) {
  registry.AddOp({.key = "ai.graphcore.PreventConstFolding",
                  .decompose = PreventConstFolding,
                  .rearranges = true});
  registry.AddOp({.key = "ai.graphcore.EmbeddingGather",
                  .inputs = {2},
                  .decompose = EmbeddingGather,
                  .roles = std::vector{InputRole::kTable}});
  registry.AddOp({.key = "ai.graphcore.AttentionMask",
                  .inputs = {2},
                  .attributes = "dataType:string?",
                  .decompose = AttentionMask,
                  .roles = std::vector<InputRole>()});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddAll(registry); }
