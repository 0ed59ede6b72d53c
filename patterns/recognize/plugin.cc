#include "core/plugin/plugin.h"

#include <string>
#include <utility>
#include <vector>

#include "core/ir/rewrite.h"
#include "ops/composites/vocabulary.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {
namespace {

PassDef Pass(const char* name, const char* what,
             const std::vector<RewriteRule>& rules,
             std::vector<std::string> after = {}) {
  return {.name = name,
          .section = Section::kRecognize,
          .after = std::move(after),
          .run =
              [rules](Program& program, const PassContext& context) {
                return Rewrite(context.registry, *program.graph, rules);
              },
          .summary = absl::StrCat("Puts ", what, " back together")};
}

void AddPasses(Registry& registry) {
  registry.AddPass(Pass("recognize_attention",
                        "attention, with its groups and bands,",
                        {{op::kMatMul, Attention},
                         {op::kAttention, SharedHeads},
                         {op::kAttention, Band}}));
  registry.AddPass(Pass("recognize_gelu", "GELU", {{op::kMul, Gelu}}));
  registry.AddPass(Pass("recognize_layer_norm", "layer normalisation",
                        {{op::kDiv, LayerNorm},
                         {op::kMul, LayerNorm},
                         {op::kMul, LayerNormScale},
                         {op::kAdd, LayerNormBias}}));
  registry.AddPass(Pass("recognize_decoder",
                        "RMS norms, rotations, gates and low-rank branches",
                        {{op::kDiv, RmsNorm},
                         {op::kMul, RmsNorm},
                         {op::kMul, RmsNormScale},
                         {op::kAdd, Rotary},
                         {op::kMul, Silu},
                         {op::kMul, Gate},
                         {op::kMul, ScaleAtLowRank}},
                        {"recognize_attention", "recognize_layer_norm"}));
  PassDef loss = Pass("recognize_output_layer",
                      "a frozen layer and the cross entropy of its many logits",
                      {{op::kCrossEntropy, OutputLayer}}, {"skip_padding?"});
  loss.section = Section::kForward;
  loss.backend = "cpu";
  registry.AddPass(std::move(loss));
}

}  // namespace
}  // namespace benday::recognize

BENDAY_PLUGIN(registry) { benday::recognize::AddPasses(registry); }
