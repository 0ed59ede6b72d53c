// Decides whether a frozen layer and its cross entropy run as one kernel, and
// lets that read the weight as it is stored.

#include <optional>
#include <string>

#include "backends/cpu/backend.h"
#include "backends/cpu/forms.h"
#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "ops/quantized/vocabulary.h"
#include "ops/regions.h"
#include "ops/type_rules.h"
#include "patterns/precision/precision.h"

namespace benday::cpu {
namespace {

absl::StatusOr<Types> InferFor(const Node& node, const Shape& weight) {
  const Value x = node.input();
  if (x.dtype() != DType::kF32 || x.rank() != 2 || x.size() == 0 ||
      weight.size() != 2 || weight[0] == 0 || weight[1] == 0 ||
      weight[node.attrs().GetBool("transpose_b") ? 1 : 0] != x.dim(1)) {
    return Invalid("cannot multiply ", x.type().ToString(), " by its weight");
  }
  ABSL_RETURN_IF_ERROR(ExpectType(node.inputs().back(),
                                  {DType::kI64, {x.dim(0)}}, "the labels"));
  return Types{{DType::kF32, {x.dim(0)}}, x.type()};
}

absl::StatusOr<Types> InferStored(const Node& node) {
  const Value weight = node.input(1);
  const std::string form = node.attrs().GetString("form");
  if (!IsAtMostF32(weight) ||
      !(form.empty() || form == kPanels || form == kTransposedPanels)) {
    return Invalid("cannot read ", weight.type().ToString(), " in that form");
  }
  return InferFor(node, weight.shape());
}

absl::StatusOr<Types> InferCoded(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(
      const Types weight,
      InferDequantize(node.attrs(), Part(node.inputs(), 1, 4)));
  return InferFor(node, weight[0].shape);
}

// The kernel neither rounds nor leaves out the slopes.
absl::StatusOr<bool> SliceLogits(Program& program, const PassContext& context) {
  const bool has_kernel =
      !context.options.Get<Precision>().RoundsOn(context.backend) &&
      !LeavesToOneDnn(context.backend, DType::kF32);
  return Decompose(context.registry, *program.graph, [&](const Node& node) {
    return node.is(op::kLinearCrossEntropy) &&
           (!has_kernel || !HasF32Elements(node) ||
            node.output(1).uses().empty());
  });
}

Values ReadAsStored(OpBuilder b, const Node& layer) {
  const Value x = layer.input(0);
  const Value weight = layer.input(1);
  const Value labels = layer.input(2);
  const int64_t transposed = layer.attrs().GetInt("transpose_b");
  if (const Node* codes = SourceOf(layer, 1, op::kDequantize, /*sole=*/false);
      codes != nullptr && codes->output().type() == weight.type()) {
    return b.EmitAll(kCodedOutputLayer,
                     Chain(Chain(x, codes->inputs()), labels),
                     Attributes(codes->attrs()).Set("transpose_b", transposed));
  }
  const std::optional<Stored> stored = StoredBehind(weight);
  if (!stored) return {};
  return b.EmitAll(kStoredOutputLayer,
                   {x, b.Reshape(stored->weight, weight.shape()), labels},
                   {{"form", stored->form}, {"transpose_b", transposed}});
}

absl::StatusOr<bool> ReadWeights(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph,
                 {{op::kLinearCrossEntropy, ReadAsStored}});
}

}  // namespace

void AddOutputLayers(Registry& registry) {
  registry.AddOp({.key = std::string(kStoredOutputLayer),
                  .inputs = {3},
                  .attributes = "form:string transpose_b:int?",
                  .infer = InferStored,
                  .effort = Effort::kProduct});
  registry.AddOp({.key = std::string(kCodedOutputLayer),
                  .inputs = {5},
                  .attributes = absl::StrCat(op::kDequantizeAttributes,
                                             " transpose_b:int?"),
                  .infer = InferCoded,
                  .effort = Effort::kProduct});
  registry.AddPass({.name = "slice_logits",
                    .section = Section::kDistribute,
                    .run = SliceLogits,
                    .backend = kBackend,
                    .summary = "Computes an output layer's logits a few rows "
                               "at a time, unless one kernel takes it whole"});
  registry.AddPass({.name = "cpu_read_output_layers",
                    .section = Section::kBackend,
                    .before = {"cpu_expand"},
                    .run = ReadWeights,
                    .backend = kBackend,
                    .summary = "Has an output layer read a packed, half or "
                               "quantised weight as it is"});
}

}  // namespace benday::cpu
