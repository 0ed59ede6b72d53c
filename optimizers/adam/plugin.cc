// The ops that Adam and its kin emit.

#include "core/plugin/plugin.h"

#include "optimizers/adam/families.h"
#include "optimizers/common.h"

namespace benday {
namespace {

// The terms of w = kept - change, and the new state.
struct Step {
  Value kept, change, m, v;
};

Step StepOf(OpBuilder b, const UpdateTerms& t, bool by_peak) {
  const Values& k = t.coefficients;
  const Value decay = k[0], kept = k[1], beta1 = k[2], gain1 = k[3];
  const Value beta2 = k[4], gain2 = k[5], rate = k[6], eps = k[7];
  Value g = b.Add(t.g, b.Mul(decay, t.w));
  Value m = b.Add(b.Mul(beta1, t.state[0]), b.Mul(gain1, g));
  Value faded = b.Mul(beta2, t.state[1]);
  Value v = by_peak ? b.Max(faded, b.Mul(gain2, b.Abs(g)))
                    : b.Add(faded, b.Mul(b.Mul(gain2, g), g));
  Value change = b.Mul(rate, b.Div(m, b.Add(by_peak ? v : b.Sqrt(v), eps)));
  return {b.Mul(kept, t.w), change, m, v};
}

template <bool kByPeak>
Values UpdateFormula(OpBuilder b, const UpdateTerms& t) {
  const Step step = StepOf(b, t, kByPeak);
  return {b.Sub(step.kept, step.change), step.m, step.v};
}

Values DirectionFormula(OpBuilder b, const UpdateTerms& t) {
  const Step step = StepOf(b, t, /*by_peak=*/false);
  return {b.Add(step.kept, step.change), step.m, step.v};
}

void AddAll(Registry& registry) {
  registry.AddOp(UpdateOp({op::kAdamUpdate, {2}, 8, UpdateFormula<false>}));
  registry.AddOp(UpdateOp({op::kAdamaxUpdate, {2}, 8, UpdateFormula<true>}));
  registry.AddOp(UpdateOp({op::kLambDirection,
                           {2},
                           8,
                           DirectionFormula,
                           /*gives_direction=*/true}));
  AddAdam(registry);
  AddAdamVariants(registry);
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddAll(registry); }
