// Rounds the operands of products to bfloat16, with plain casts there and back.
// So it means the same on every backend, and one with matrix units need only
// fold the way back into its products.

#include "core/plugin/plugin.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <tuple>

#include "ops/convolution/window.h"
#include "ops/op_builder.h"
#include "patterns/precision/precision.h"

namespace benday {
namespace {

// Whether the node's model has it for a layer. Resize and DFT, say, multiply by
// tables that have to be exact.
bool IsOfLayer(const Node& node) {
  const OpDef* source = node.origin().op;
  if (source == nullptr || source->effort == Effort::kProduct) return true;
  return source->roles &&
         std::ranges::any_of(*source->roles, [](InputRole role) {
           return role == InputRole::kMatrix || role == InputRole::kFilter;
         });
}

// Nothing here may depend on the size of the batch, or cutting that would
// change the result.
bool SumsEnough(const Node& node) {
  if (node.is(op::kMatMul)) {
    // An outer product is how rotary angles are made from positions.
    return node.origin().role != Role::kForward ||
           node.input().dim(node.attrs().GetBool("transpose_a") ? -2 : -1) > 1;
  }
  if (!node.is(op::kConv) && !node.is(op::kConvInputGrad) &&
      !node.is(op::kConvFilterGrad)) {
    return false;
  }
  const bool is_depthwise =
      node.attrs().GetInt("groups") > 1 && ConvShapesOf(node).w[1] == 1;
  return !is_depthwise;
}

// Views go last, so that all readers of a value share its rounded copy.
Value Rounded(OpBuilder b, Value x) {
  const Node* view = x.producer();
  if (view != nullptr && view->is(op::kReshape)) {
    return b.Reshape(Rounded(b, view->input()), x.shape());
  }
  return b.Cast(x, DType::kBF16);
}

// `known` has the results so far, by the id of their source and their
// placement.
void RoundFactors(OpBuilder b, Node& product,
                  std::map<std::tuple<int, int, int>, Value>& known) {
  const Placement placement = product.origin().placement;
  for (const int input : {0, 1}) {
    const Value exact = product.input(input);
    Value& wide = known[{exact.id(), placement.device, placement.period}];
    if (!wide) wide = b.Widen(Rounded(b, exact));
    if (b.ok()) b.builder().graph().SetInput(&product, input, wide);
  }
}

void RoundWithin(OpBuilder b, Node& attention) {
  const Values outputs =
      b.EmitAll(attention.op(), attention.inputs(),
                Attributes(attention.attrs()).Set("rounds", 1));
  for (size_t i = 0; i < outputs.size(); ++i) {
    b.builder().graph().ReplaceAllUses(attention.outputs()[i], outputs[i]);
  }
}

bool IsRightFactorOfLayer(const Use& use) {
  const Node* product = use.user;
  return product != nullptr && product->is(op::kMatMul) && use.index == 1 &&
         SumsEnough(*product) && IsOfLayer(*product);
}

// Only the products with a matrix that is the same in every turn, as in a
// recurrent layer. That is rounded once, before the loop.
absl::StatusOr<bool> RoundRecurrence(OpBuilder b, const Registry& registry,
                                     Node& loop) {
  Graph& body = *loop.regions()[0];
  Builder inner(registry, body);
  bool changed = false;
  for (int i = loop.output_count(); i < loop.input_count(); ++i) {
    const Value weight = body.parameters()[i + 1];
    if (weight.dtype() != DType::kF32 || weight.uses().empty() ||
        !std::ranges::all_of(weight.uses(), IsRightFactorOfLayer)) {
      continue;
    }
    const Value wide = b.Widen(Rounded(b, loop.input(i)));
    ABSL_RETURN_IF_ERROR(b.builder().status());
    b.builder().graph().SetInput(&loop, i, wide);
    for (const Use& use : weight.uses()) {
      inner.InsertBefore(use.user);
      inner.set_origin(use.user->origin());
      const Value rows =
          OpBuilder(inner).Widen(Rounded(inner, use.user->input(0)));
      ABSL_RETURN_IF_ERROR(inner.status());
      body.SetInput(use.user, 0, rows);
    }
    changed = true;
  }
  if (changed) body.EraseUnused();
  return changed;
}

absl::StatusOr<bool> RoundOperands(Program& program,
                                   const PassContext& context) {
  if (!context.options.Get<Precision>().RoundsOn(context.backend)) return false;
  Graph& graph = *program.graph;
  Builder builder(context.registry, graph);
  std::map<std::tuple<int, int, int>, Value> known;
  bool changed = false;
  for (Node* node : graph.nodes()) {
    builder.InsertBefore(node);
    builder.set_origin(node->origin());
    const bool attends =
        node->is(op::kAttention) || node->is(op::kAttentionGrad);
    if (node->is(op::kLoop)) {
      ABSL_ASSIGN_OR_RETURN(const bool rounded,
                            RoundRecurrence(builder, context.registry, *node));
      changed |= rounded;
    } else if (node->output().dtype() == DType::kF32 &&
               (attends || (SumsEnough(*node) && IsOfLayer(*node)))) {
      attends ? RoundWithin(builder, *node)
              : RoundFactors(builder, *node, known);
      changed = true;
    }
    ABSL_RETURN_IF_ERROR(builder.status());
  }
  if (changed) graph.EraseUnused();
  return changed;
}

void AddAll(Registry& registry) {
  registry.AddOptions(
      {std::string(Precision::kName),
       [](const Extensions&, Division&) { return absl::OkStatus(); }});
  registry.AddPass({.name = "round_operands",
                    .section = Section::kLower,
                    .after = {"cpu_channels_last?"},
                    .before = {"lower?"},
                    .run = RoundOperands,
                    .required = true,
                    .summary = "Under bfloat16, rounds what products, "
                               "attention and convolutions read"});
}

}  // namespace

}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddAll(registry); }
