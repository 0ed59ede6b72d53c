// Folds the widening of a quantised weight into the product that reads it.

#include <string>

#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "ops/op_builder.h"
#include "ops/quantized/vocabulary.h"
#include "ops/regions.h"

namespace benday::cpu {
namespace {

constexpr int kFirstTerm = 4;

absl::StatusOr<Types> Infer(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const Types weight,
                        InferDequantize(node.attrs(), Part(node.inputs(), 1)));
  const Value a = node.input();
  if (!IsFactor(node, 0) || a.size() == 0 ||
      (node.attrs().GetBool("multiplies") && !TakesFactor(node))) {
    return Invalid("cannot multiply ", a.type().ToString(), " in this way");
  }
  return InferBranched(node, weight[0], kFirstTerm);
}

Values Decomposed(OpBuilder b, const Node& node) {
  Attributes attrs = node.attrs();
  for (const char* flag : {"multiplies", "transpose_b", "rounds", "gives",
                           "branch", "transpose_branch"}) {
    attrs.Erase(flag);
  }
  const Value weight =
      b.Emit(op::kDequantize, Part(node.inputs(), 1, kFirstTerm), attrs);
  return ResultsFrom(b, node,
                     b.MatMul(AsMultiplied(b, node, node.input()),
                              AsMultiplied(b, node, weight), false,
                              node.attrs().GetBool("transpose_b")));
}

Value Fold(OpBuilder b, const Node& product) {
  const Node* weight = SourceOf(product, 1, op::kDequantize, /*sole=*/false);
  if (weight == nullptr || weight->output().type() != product.input(1).type() ||
      product.attrs().GetBool("transpose_a") || !HasF32Elements(product)) {
    return {};
  }
  Attributes attrs = weight->attrs();
  for (const char* flag :
       {"transpose_b", "rounds", "branch", "transpose_branch"}) {
    if (product.attrs().GetBool(flag)) attrs.Set(flag, 1);
  }
  if (product.is(kMatMulMul)) attrs.Set("multiplies", 1);
  return b.Emit(kCodedMatMul,
                Chain(Chain(product.input(0), weight->inputs()),
                      Part(product.inputs(), 2)),
                attrs);
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph,
                 {{op::kMatMul, Fold}, {kMatMulAdd, Fold}, {kMatMulMul, Fold}});
}

}  // namespace

void AddCodedProducts(Registry& registry) {
  registry.AddOp(
      {.key = std::string(kCodedMatMul),
       .inputs = {kFirstTerm, kFirstTerm + 4},
       .attributes = absl::StrCat(op::kDequantizeAttributes,
                                  " multiplies:int? transpose_b:int? ",
                                  kRoundingAttributes, " ", kBranchAttributes),
       .infer = Infer,
       .decompose = Decomposed,
       .may_overwrite = OverwritesTerm});
  registry.AddPass(
      {.name = "cpu_read_codes",
       .section = Section::kBackend,
       .after = {"cpu_share_gelu", "cpu_fold_adds"},
       .before = {"cpu_expand"},
       .run = Run,
       .backend = kBackend,
       .summary = "Has products widen quantised weights as they read them"});
}

}  // namespace benday::cpu
