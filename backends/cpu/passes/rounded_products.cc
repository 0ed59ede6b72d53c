// Folds the rounding of factors to bfloat16 into their product, which does it
// as it packs them. A weight then has no narrow copy to be written and kept.

#include <vector>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "ops/op_builder.h"
#include "ops/quantized/vocabulary.h"

namespace benday::cpu {
namespace {

// A step's own value is written narrow by what computes it, and kept so.
bool IsWorthACopy(Value wide) {
  const Node* producer = BeforeReshapes(wide).producer();
  return producer != nullptr && !producer->is(op::kLoad) &&
         !producer->is(op::kCast) && !producer->is(op::kDequantize) &&
         !producer->is(kUnpack);
}

Value FactorFor(OpBuilder b, Value factor, Role role) {
  const Value narrow = NarrowSourceOf(factor);
  const Value wide = WideSourceOf(narrow);
  if (wide && !IsWorthACopy(wide)) return b.Reshape(wide, factor.shape());
  if (factor.dim(-1) % 2 == 0) return b.Reshape(narrow, factor.shape());
  // Odd rows cannot be read in pairs, so their copy could only save memory.
  const bool is_fresh =
      wide && BeforeReshapes(wide).producer()->origin().role == role;
  return is_fresh ? b.Reshape(wide, factor.shape()) : factor;
}

Values Fold(OpBuilder b, const Node& product) {
  if (!HasF32Elements(product) || !NarrowSourceOf(product.input(0)) ||
      !NarrowSourceOf(product.input(1)) || product.attrs().GetBool("rounds")) {
    return {};
  }
  Values inputs = product.inputs();
  for (const int i : {0, 1}) {
    inputs[i] = FactorFor(b, inputs[i], product.origin().role);
  }
  return b.EmitAll(product.is(op::kMatMul) ? kMatMulAdd : product.op(), inputs,
                   Attributes(product.attrs()).Set("rounds", 1));
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  if (!MultipliesPairs()) return false;
  std::vector<RewriteRule> rules;
  for (const op::Key key :
       {op::kMatMul, kMatMulAdd, kMatMulMul, kMatMulUpdate}) {
    rules.push_back({key, Fold});
  }
  return Rewrite(context.registry, *program.graph, rules);
}

}  // namespace

void AddRoundedProducts(Registry& registry) {
  registry.AddPass(
      {.name = "cpu_fold_rounding",
       .section = Section::kBackend,
       .after = {"cpu_fold_updates", "cpu_pack_attention"},
       .before = {"cpu_read_codes", "cpu_read_packed"},
       .run = Run,
       .backend = kBackend,
       .summary = "Has products round their factors to bfloat16 as they read "
                  "them, if the processor has AVX-512 BF16"});
}

}  // namespace benday::cpu
