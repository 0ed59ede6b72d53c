// Registers ONNX's ops as macros over the IR's.

#include "core/plugin/plugin.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "ops/onnx/casts.h"
#include "ops/onnx/rule.h"
#include "ops/onnx/sequences.h"
#include "ops/onnx/traits.h"

namespace benday::onnx_ops {
namespace {

// The ops that ONNX defines on 8-bit floats or 4-bit integers.
constexpr std::string_view kOnStorageTypes[] = {
    "BitCast",        "Cast",    "CastLike",      "DequantizeLinear",
    "Dropout",        "Flatten", "Identity",      "IsInf",
    "IsNaN",          "Loop",    "Pad",           "QLinearMatMul",
    "QuantizeLinear", "Reshape", "Scan",          "Shape",
    "Size",           "Squeeze", "TensorScatter", "Transpose",
    "Unsqueeze"};

constexpr std::string_view kOnSequences[] = {
    "ConcatFromSequence", "Identity",   "Loop",          "OptionalGetElement",
    "OptionalHasElement", "SequenceAt", "SequenceErase", "SequenceInsert",
    "SequenceLength",     "SequenceMap"};

OpDef Define(OnnxOp op) {
  const bool on_storage = std::ranges::count(kOnStorageTypes, op.type) > 0;
  const bool on_sequences = std::ranges::count(kOnSequences, op.type) > 0;
  auto decompose = [on_storage, on_sequences, rule = std::move(op.rule)](
                       Builder& b, const Node& node) {
    for (Value input : node.inputs()) {
      Require(b, on_sequences || !IsSequence(input),
              "needs tensors, not a sequence");
      Require(b, on_storage || !IsStorageOnly(input.dtype()),
              LongDTypeName(input.dtype()),
              " is only for storage; cast or dequantise it first");
    }
    return b.ok() ? rule(b, node) : Values();
  };
  OpDef def = {.key = absl::StrCat("onnx.", op.type),
               .inputs = op.inputs,
               .attributes = std::move(op.attributes),
               .decompose = std::move(decompose)};
  AddTraits(op.type, def);
  return def;
}

void AddOps(Registry& registry) {
  registry.AddOp(BitcastDefinition());
  registry.AddOp(SequenceDefinition());
  for (const auto family : {
           AttentionOps,
           CastOps,
           ControlFlowOps,
           CreationOps,
           ElementwiseOps,
           FourierOps,
           IndexingOps,
           LayoutOps,
           LinearAlgebraOps,
           NgramOps,
           NormalizationOps,
           QuantizationOps,
           RecurrentOps,
           ReductionOps,
           ResizeOps,
           SamplingOps,
           SequenceOps,
           WindowOps,
       }) {
    for (OnnxOp& op : family()) registry.AddOp(Define(std::move(op)));
  }
}

}  // namespace
}  // namespace benday::onnx_ops

BENDAY_PLUGIN(registry) { benday::onnx_ops::AddOps(registry); }
