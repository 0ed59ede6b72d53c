// A gate and a cross entropy each share their exponentials with their gradient,
// and their large operands too. Where the two run close together, one kernel
// gives both.

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/op.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "ops/regions.h"
#include "ops/type_rules.h"

namespace benday::cpu {
namespace {

struct Pairing {
  op::Key op;
  op::Key gradient;  // It takes the op's two inputs, and one more.
  op::Key both;      // It gives the gradient's outputs, and then the op's.
};

constexpr Pairing kGates = {op::kGate, op::kGateGrad, kGateAndGrad};
constexpr Pairing kEntropies = {op::kCrossEntropy, op::kCrossEntropyGrad,
                                kCrossEntropyAndGrad};

// Smaller operands are still in the cache for the second kernel.
constexpr int64_t kLeastBytes = 1 << 20;

// What reads the op must wait for the gradient, and so keeps its other inputs.
constexpr int kMostNodesBetween = 48;

absl::StatusOr<Types> InferGates(const Node& node) {
  const TensorType type = {DType::kF32, node.input().shape()};
  for (const Value input : node.inputs()) {
    ABSL_RETURN_IF_ERROR(ExpectType(input, type, "each operand"));
  }
  return Types(3, type);
}

absl::StatusOr<Types> InferEntropies(const Node& node) {
  const TensorType logits = node.input().type();
  if (logits.dtype != DType::kF32 || logits.rank() != 2 || logits.size() == 0) {
    return Invalid("takes a matrix of f32, not ", logits.ToString());
  }
  const TensorType losses = {DType::kF32, {logits.shape[0]}};
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(1), {DType::kI64, losses.shape}, "the labels"));
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(2), losses, "the gradient"));
  return Types{logits, losses};
}

template <const Pairing& kPairing>
Values Decomposed(OpBuilder b, const Node& node) {
  Values outputs = b.EmitAll(kPairing.gradient, node.inputs());
  outputs.push_back(b.Emit(kPairing.op, Part(node.inputs(), 0, 2)));
  return outputs;
}

// Other passes merge such a rounding with the node, which saves more. But
// products read rows of an odd length, such as GPT-2's logits, as floats.
bool IsRounded(Value value) {
  if (value.rank() > 0 && value.dim(-1) % 2 != 0) return false;
  return std::ranges::any_of(value.uses(), [](const Use& use) {
    return use.user != nullptr &&
           (use.user->is(op::kCast) ||
            (use.user->is(op::kReshape) && IsRounded(use.user->output())));
  });
}

bool AreAPair(const Pairing& pairing, const Node& node, const Node& gradient) {
  if (!gradient.is(pairing.gradient) ||
      !std::ranges::equal(node.inputs(), Part(gradient.inputs(), 0, 2)) ||
      node.origin().placement != gradient.origin().placement ||
      std::ranges::any_of(gradient.outputs(), IsRounded)) {
    return false;
  }
  return !node.is(op::kGate) ||
         std::ranges::all_of(gradient.inputs(), [&](Value input) {
           return input.type() == node.output().type();
         });
}

// The place of the gradient of the node at `place`, if that is near and does
// not depend on it. Else 0.
size_t FindGradient(const Pairing& pairing, const std::vector<Node*>& nodes,
                    size_t place) {
  std::vector<const Node*> dependent = {nodes[place]};
  const size_t end = std::min(nodes.size(), place + kMostNodesBetween);
  for (size_t i = place + 1; i < end; ++i) {
    if (std::ranges::any_of(nodes[i]->inputs(), [&](Value input) {
          return std::ranges::find(dependent, input.producer()) !=
                 dependent.end();
        })) {
      dependent.push_back(nodes[i]);
    } else if (AreAPair(pairing, *nodes[place], *nodes[i])) {
      return i;
    }
  }
  return 0;
}

// The stretches of two pairs never overlap, or they might wait for each other.
absl::StatusOr<bool> ShareIn(const Registry& registry, Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  Builder b(registry, graph);
  bool changed = false;
  for (size_t place = 0; place < nodes.size(); ++place) {
    Node* node = nodes[place];
    const Pairing& pairing = node->is(op::kGate) ? kGates : kEntropies;
    if (!node->is(pairing.op) || !IsF32(*node) ||
        node->input().type().bytes() < kLeastBytes) {
      continue;
    }
    const size_t found = FindGradient(pairing, nodes, place);
    if (found == 0) continue;
    Node* gradient = nodes[place = found];
    b.InsertBefore(gradient);
    b.set_origin(gradient->origin());
    const Values outputs = b.EmitAll(pairing.both, gradient->inputs());
    ABSL_RETURN_IF_ERROR(b.status());
    for (const Value output : gradient->outputs()) {
      graph.ReplaceAllUses(output, outputs[output.index()]);
    }
    graph.ReplaceAllUses(node->output(), outputs.back());
    changed = true;
  }
  if (!changed) return false;
  SortNodes(graph, [](const Node&) { return Ints(); });
  graph.EraseUnused();
  return true;
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return ForEachGraph(*program.graph, [&](Graph& graph) {
    return ShareIn(context.registry, graph);
  });
}

}  // namespace

void AddGradientSharing(Registry& registry) {
  const auto overwrites = [](const Node& node, int output, int input) {
    return output == input && (output == 0 || node.is(kGateAndGrad));
  };
  registry.AddOp({.key = std::string(kGateAndGrad),
                  .inputs = {3},
                  .infer = InferGates,
                  .decompose = Decomposed<kGates>,
                  .may_overwrite = overwrites});
  registry.AddOp({.key = std::string(kCrossEntropyAndGrad),
                  .inputs = {3},
                  .infer = InferEntropies,
                  .decompose = Decomposed<kEntropies>,
                  .may_overwrite = overwrites});
  registry.AddPass({.name = "cpu_share_with_gradients",
                    .section = Section::kBackend,
                    .after = {"cpu_repeat_gelu"},
                    .before = {"cpu_fold_adds"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Computes a large gate or cross entropy in one "
                               "pass with its gradient"});
}

}  // namespace benday::cpu
