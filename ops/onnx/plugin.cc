// Registers ONNX's ops as macros over the IR's.

#include "core/plugin/plugin.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "ops/onnx/casts.h"
#include "ops/onnx/codes.h"
#include "ops/onnx/codes_check.h"
#include "ops/onnx/containers.h"
#include "ops/onnx/rule.h"
#include "ops/onnx/traits.h"

namespace benday::onnx_ops {
namespace {

// The ops that ONNX defines on the types that are only for storage.
constexpr std::string_view kOnStorageTypes[] = {
    "BitCast",        "Cast",    "CastLike",      "DequantizeLinear",
    "Dropout",        "Flatten", "Identity",      "IsInf",
    "IsNaN",          "Loop",    "Pad",           "QLinearMatMul",
    "QuantizeLinear", "Reshape", "Scan",          "Shape",
    "Size",           "Squeeze", "TensorScatter", "Transpose",
    "Unsqueeze"};

constexpr std::string_view kOnContainers[] = {
    "ConcatFromSequence", "Identity",           "Loop",       "Optional",
    "OptionalGetElement", "OptionalHasElement", "SequenceAt", "SequenceErase",
    "SequenceInsert",     "SequenceLength",     "SequenceMap"};

OpDef Define(const OnnxOp& op) {
  const bool on_storage = std::ranges::count(kOnStorageTypes, op.type) > 0;
  const bool on_containers = std::ranges::count(kOnContainers, op.type) > 0;
  auto decompose = [=](Builder& b, const Node& node) {
    for (Value input : node.inputs()) {
      Require(b, on_containers || !IsContainer(input), "needs tensors, not ",
              ContainerKindOf(input) == kSequenceKind
                  ? "a sequence"
                  : "maps or an empty optional");
      Require(b, on_storage || !IsStorageOnly(input.dtype()),
              LongDTypeName(input.dtype()),
              " is only for storage; cast or dequantise it first");
    }
    if (!b.ok()) return Values();
    const Values coded = OnLevels(b, node, op);
    return coded.empty() ? op.rule(b, node) : coded;
  };
  OpDef def = {
      .key = absl::StrCat(op.type.starts_with("ai.") ? "" : "onnx.", op.type),
      .inputs = op.inputs,
      .attributes = op.attributes,
      .decompose = std::move(decompose)};
  AddTraits(op.type, def);
  return def;
}

void AddOps(Registry& registry) {
  registry.AddOp(BitcastDefinition());
  registry.AddOp(CodedDefinition());
  registry.AddOp(ContainerDefinition());
  registry.AddPass(CodesCheck());
  for (const auto family : {
           AttentionOps,    CastOps,          ContainerOps, ControlFlowOps,
           CreationOps,     ElementwiseOps,   FourierOps,   IndexingOps,
           LayoutOps,       LinearAlgebraOps, NgramOps,     NormalizationOps,
           QuantizationOps, RecurrentOps,     ReductionOps, ResizeOps,
           SamplingOps,     SelectionOps,     TrainingOps,  WindowOps,
       }) {
    for (const OnnxOp& op : family()) registry.AddOp(Define(op));
  }
}

}  // namespace
}  // namespace benday::onnx_ops

BENDAY_PLUGIN(registry) { benday::onnx_ops::AddOps(registry); }
