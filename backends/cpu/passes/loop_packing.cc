// Packs a recurrent layer's weights once, before its loop. Each turn multiplies
// so few rows by them that packing would take a large part of it.
//
// This runs while the only loops are the model's own. Those that accumulate
// gradients take every weight, and a copy of each would cost too much.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cpu/backend.h"
#include "backends/cpu/forms.h"
#include "backends/cpu/passes/passes.h"
#include "backends/cpu/simd/gemm.h"
#include "core/ir/rewrite.h"
#include "ops/op_builder.h"
#include "ops/regions.h"

namespace benday::cpu {
namespace {

constexpr int64_t kFewestTurns = 4;
constexpr int64_t kMostRows = 256;
constexpr int64_t kMostCopiedBytes = 32 << 20;  // For one loop.

// Empty unless it is as the right factor of few rows.
std::string_view FormOfUse(const Use& use) {
  const Node* product = use.user;
  if (product == nullptr || !product->is(op::kMatMul) || use.index != 1 ||
      product->output().size() == 0 ||
      product->output().size() > kMostRows * product->output().dim(-1)) {
    return {};
  }
  return product->attrs().GetBool("transpose_b") ? kTransposedPanels : kPanels;
}

bool HasNarrowRows(const Use& use) {
  return static_cast<bool>(NarrowSourceOf(use.user->input(0)));
}

// That which suits all readers of a body's parameter, or empty. `given` is what
// the loop passes for it.
std::string_view FormOf(Value weight, Value given) {
  if (weight.dtype() != DType::kF32 || weight.rank() != 2 ||
      weight.uses().empty() || !HasForm(weight.type(), kPanels)) {
    return {};
  }
  const std::string_view form = FormOfUse(weight.uses()[0]);
  const auto agrees = [&](const Use& use) { return FormOfUse(use) == form; };
  if (form.empty() || !std::ranges::all_of(weight.uses(), agrees)) return {};
  const bool pairs = MultipliesPairs() && NarrowSourceOf(given) &&
                     HasForm({DType::kBF16, weight.shape()}, kPairs) &&
                     std::ranges::all_of(weight.uses(), HasNarrowRows);
  if (!pairs) return form;
  return form == kPanels ? kPairs : kTransposedPairs;
}

Values PackBefore(OpBuilder b, const Node& loop) {
  const int64_t count = loop.attrs().GetInt("count");
  if (count < kFewestTurns) return {};
  const Graph& body = *loop.regions()[0];
  const int carried = loop.output_count();
  Values fixed = Part(loop.inputs(), carried);
  std::vector<std::string> forms(fixed.size());
  int64_t copied = 0;
  for (size_t i = 0; i < fixed.size(); ++i) {
    forms[i] = FormOf(body.parameters()[1 + carried + i], fixed[i]);
    if (IsPaired(forms[i])) {
      fixed[i] = b.Reshape(NarrowSourceOf(fixed[i]), fixed[i].shape());
    }
    if (!forms[i].empty()) copied += fixed[i].type().bytes();
  }
  if (copied == 0 || copied > kMostCopiedBytes) return {};

  const auto reorder = [&](OpBuilder by, std::string_view op, Values values) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (forms[i].empty()) continue;
      values[i] = by.Emit(op, values[i], {{"form", forms[i]}});
      if (op == kUnpack) values[i] = by.Widen(values[i]);
    }
    return values;
  };
  fixed = reorder(b, kPack, fixed);
  // cpu_read_packed drops the unpacking.
  return EmitRepeated(
      b.builder(), count, Part(loop.inputs(), 0, carried), {},
      [&](Builder& inner, Value index, const Values& now) {
        return inner.Inline(
            body, Chain(Chain(index, now), reorder(inner, kUnpack, fixed)));
      });
}

absl::StatusOr<bool> PackForLoops(Program& program,
                                  const PassContext& context) {
  if (LeavesToOneDnn(context.backend, DType::kF32)) return false;
  return Rewrite(context.registry, *program.graph, {{op::kLoop, PackBefore}});
}

}  // namespace

void AddLoopPacking(Registry& registry) {
  registry.AddPass({.name = "cpu_pack_for_loops",
                    .section = Section::kLower,
                    .after = {kOtherPasses, "cpu_pack_weights"},
                    .run = PackForLoops,
                    .backend = kBackend,
                    .summary = "Packs a recurrent layer's weights before its "
                               "loop, and not in each turn"});
}

}  // namespace benday::cpu
