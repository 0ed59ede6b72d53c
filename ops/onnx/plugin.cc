// Registers ONNX's ops as macros over the IR's.

#include "core/plugin/plugin.h"

#include <utility>

#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

void AddOps(Registry& registry) {
  for (const auto family : {
           AttentionOps,
           ControlFlowOps,
           CreationOps,
           ElementwiseOps,
           IndexingOps,
           LayoutOps,
           LinearAlgebraOps,
           NormalizationOps,
           QuantizationOps,
           RecurrentOps,
           ReductionOps,
           ResizeOps,
           SamplingOps,
           WindowOps,
       }) {
    for (OnnxOp& op : family()) {
      registry.AddOp({.key = absl::StrCat("onnx.", op.type),
                      .inputs = op.inputs,
                      .attributes = std::move(op.attributes),
                      .decompose = std::move(op.rule)});
    }
  }
}

}  // namespace
}  // namespace benday::onnx_ops

BENDAY_PLUGIN(registry) { benday::onnx_ops::AddOps(registry); }
