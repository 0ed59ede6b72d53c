// Runs the training step of a half-precision model in f32. In f16 the gradient
// of a mean over many elements underflows, and a sum of gradients overflows;
// and a CPU computes halves in f32 anyway. A rounding that the model means
// stays.

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/widen/roundings.h"

namespace benday::widen {
namespace {

absl::StatusOr<bool> HasHalves(Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return IsHalf(node->output().dtype());
  });
}

// x as the half would hold it, in f32. Its gradient passes straight through,
// unrounded. The select keeps an infinity from being subtracted from itself.
Value Rounded(OpBuilder b, Value x, DType half) {
  Value rounded = b.Cast(b.StopGradient(x), half);
  if (!IsFloat(x.dtype())) return b.Widen(rounded);
  rounded = b.Cast(rounded, x.dtype());
  const Value error = b.Sub(b.StopGradient(x), rounded);
  return b.Cast(b.Select(b.Equal(x, rounded), x, b.Sub(x, error)), DType::kF32);
}

// The parameters and results of a region become wide too. Those of the program
// keep their types, but for the `loss`.
absl::Status CopyWide(const Registry& registry, const Graph& from, Graph& to,
                      const std::set<const Node*>& roundings,
                      const std::string* loss) {
  Builder builder(registry, to);
  const OpBuilder b(builder);
  Values copies(from.value_count());
  for (Value parameter : from.parameters()) {
    TensorType type = parameter.type();
    if (loss == nullptr && IsHalf(type.dtype)) type.dtype = DType::kF32;
    copies[parameter.id()] = to.AddParameterLike(parameter, type);
  }
  const auto copy_of = [&](Value value) {
    return b.Widen(value.constant() ? b.Constant(*value.constant())
                                    : copies[value.id()]);
  };
  for (const Node* node : from.nodes()) {
    builder.set_origin(node->origin());
    Values inputs;
    for (Value input : node->inputs()) inputs.push_back(copy_of(input));
    if (roundings.contains(node)) {
      copies[node->output().id()] =
          Rounded(b, inputs[0], node->output().dtype());
      continue;
    }
    // A view of another type, which is one of the bits, needs the half itself.
    if (node->def().view && node->input().dtype() != node->output().dtype()) {
      inputs[0] = b.Cast(inputs[0], node->input().dtype());
    }
    Attributes attrs = node->attrs();
    attrs.Erase("stated");
    if (node->is(op::kCast) && IsHalf(node->output().dtype()))
      attrs.Set("to", "f32");
    std::vector<Region> regions;
    for (const Region& region : node->regions()) {
      regions.push_back(std::make_shared<Graph>());
      ABSL_RETURN_IF_ERROR(
          CopyWide(registry, *region, *regions.back(), roundings, nullptr));
    }
    for (Value output : builder.EmitAll(node->op(), inputs, attrs, regions)) {
      copies[node->output(output.index()).id()] = output;
    }
  }
  for (Result result : from.results()) {
    const DType dtype = result.value.dtype();
    result.value = copy_of(result.value);
    if (loss != nullptr && result.name != *loss)
      result.value = b.Cast(result.value, dtype);
    if (result.tied_to)
      result.tied_to = to.parameters()[result.tied_to.index()];
    if (b.ok()) to.AddResult(std::move(result));
  }
  return builder.status();
}

absl::StatusOr<bool> Widen(Program& program, const PassContext& context) {
  if (context.training == nullptr) return false;
  ABSL_ASSIGN_OR_RETURN(const bool any,
                        ForEachGraph(*program.graph, HasHalves));
  if (!any) return false;
  auto wide = std::make_unique<Graph>();
  ABSL_RETURN_IF_ERROR(CopyWide(context.registry, *program.graph, *wide,
                                DeliberateRoundings(*program.graph),
                                &context.training->loss));
  program.graph = std::move(wide);
  return true;
}

}  // namespace
}  // namespace benday::widen

BENDAY_PLUGIN(registry) {
  registry.AddPass(
      {.name = "widen_halves",
       .section = benday::Section::kSimplify,
       .after = {"place?"},
       .before = {benday::kOtherPasses, "simplify?"},
       .run = benday::widen::Widen,
       .summary = "Moves the training of a half-precision model to float32"});
}
