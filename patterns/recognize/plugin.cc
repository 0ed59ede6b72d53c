#include "core/plugin/plugin.h"

#include <vector>

#include "core/ir/rewrite.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {
namespace {

PassDef Pass(const char* name, const char* what,
             const std::vector<RewriteRule>& rules) {
  return {.name = name,
          .section = Section::kRecognize,
          .run =
              [rules](Program& program, const PassContext& context) {
                return Rewrite(context.registry, *program.graph, rules);
              },
          .summary = absl::StrCat("Puts ", what, " back together")};
}

void AddPasses(Registry& registry) {
  registry.AddPass(
      Pass("recognize_attention", "attention", {{op::kMatMul, Attention}}));
  registry.AddPass(Pass("recognize_gelu", "GELU", {{op::kMul, Gelu}}));
  registry.AddPass(Pass("recognize_layer_norm", "layer normalisation",
                        {{op::kDiv, LayerNorm},
                         {op::kMul, LayerNorm},
                         {op::kMul, LayerNormScale},
                         {op::kAdd, LayerNormBias}}));
}

}  // namespace
}  // namespace benday::recognize

BENDAY_PLUGIN(registry) { benday::recognize::AddPasses(registry); }
