// The backward pass keeps the inputs of a GELU, a gate or a norm for its
// derivative, and so can compute its output again. For a tensor that would
// leave the caches, that takes little longer than reading it back. So
// too for the steps within an activation such as SiLU, which its gradient's
// loop can take again.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/builder.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/composites/vocabulary.h"

namespace benday::cpu {
namespace {

struct Repeatable {
  op::Key op;
  op::Key gradient;
  int64_t least_bytes;
};

// A smaller GELU shares its work with its derivative instead.
constexpr Repeatable kRepeatable[] = {
    {op::kGelu, op::kGeluGrad, kLargeActivationBytes},
    {op::kGate, op::kGateGrad, 1 << 20},
    {op::kRmsNorm, op::kRmsNormGrad, 1 << 20}};

bool IsWorthRepeating(const Node& node) {
  return std::ranges::any_of(kRepeatable, [&](const Repeatable& kind) {
    return node.is(kind.op) &&
           node.output().type().bytes() >= kind.least_bytes &&
           std::ranges::any_of(node.input().uses(), [&](const Use& use) {
             return use.user != nullptr && use.user->is(kind.gradient);
           });
  });
}

bool IsBackward(const Use& use) {
  return use.user != nullptr && use.user->origin().role == Role::kBackward;
}

// Whether it will run in a fused loop. A product that is summed will not.
bool JoinsALoop(const Node& node) {
  return node.def().elementwise && node.output_count() == 1 &&
         std::ranges::none_of(node.output().uses(), [&](const Use& use) {
           return node.is(op::kMul) && use.user != nullptr &&
                  use.user->is(op::kReduceSum);
         });
}

bool IsQuick(const Node& node) {
  static constexpr op::Key kQuick[] = {
      op::kAdd, op::kSub,   op::kMul,   op::kDiv,     op::kMax,  op::kMin,
      op::kNeg, op::kAbs,   op::kRelu,  op::kSelect,  op::kLess, op::kLessEqual,
      op::kExp, op::kExpm1, op::kLog1p, op::kSigmoid, op::kTanh, op::kSilu};
  return std::ranges::find(kQuick, node.op()) != std::end(kQuick);
}

// By the ids of nodes, those that the backward pass is to run again: each gives
// a large value from a single one that is kept anyway, and only loops need it.
std::vector<bool> FindSteps(const Graph& graph) {
  constexpr int64_t kLeastElements = 64 << 10;
  constexpr int64_t kLeastRepeats = 16;  // Of a small operand's elements.
  constexpr int kMostSteps = 8;
  struct Chain {
    Value start;
    int steps = 0;
  };
  std::vector<Chain> chains(graph.node_count());
  const auto chain_to = [&](Value x) -> Chain {
    if (x.producer() != nullptr && chains[x.producer()->id()].start)
      return chains[x.producer()->id()];
    return {std::ranges::any_of(x.uses(), IsBackward) ? x : Value()};
  };
  std::vector<bool> is_step(graph.node_count());
  for (const Node* node : graph.nodes()) {
    if (node->origin().role != Role::kForward || !IsQuick(*node)) continue;
    const Value y = node->output();
    const auto keeps_it = [](const Use& use) {
      return use.user == nullptr || (IsBackward(use) && !JoinsALoop(*use.user));
    };
    if (y.size() < kLeastElements || std::ranges::any_of(y.uses(), keeps_it))
      continue;
    Chain chain;
    for (const Value x : node->inputs()) {
      if (x.size() * kLeastRepeats <= y.size()) continue;
      const Chain before = chain_to(x);
      const bool fits = before.start && x.dtype() != DType::kI64 &&
                        (!chain.start || chain.start == before.start);
      chain = {before.start,
               fits ? std::max(chain.steps, before.steps + 1) : kMostSteps + 1};
    }
    if (!chain.start || chain.steps > kMostSteps) continue;
    chains[node->id()] = chain;
    is_step[node->id()] = true;
  }
  return is_step;
}

// A new value for that input of `reader`, or null. A rounded copy is repeated
// with its source. `repeated` goes by the ids of nodes.
Value Again(Builder& b, const Node& reader, int input,
            const std::vector<bool>& is_step, Values& repeated) {
  const Node* node = reader.input(input).producer();
  if (node == nullptr || node->origin().role != Role::kForward ||
      node->origin().placement != reader.origin().placement) {
    return {};
  }
  if (repeated[node->id()]) return repeated[node->id()];
  Values inputs = node->inputs();
  if (node->is(op::kCast) || node->is(op::kReshape)) {
    const Node* source = inputs[0].producer();
    if (source != nullptr && is_step[source->id()]) return {};
    inputs[0] = Again(b, *node, 0, is_step, repeated);
    if (!inputs[0]) return {};
  } else if (is_step[node->id()]) {
    for (int i = 0; i < node->input_count(); ++i) {
      const Value again = Again(b, *node, i, is_step, repeated);
      if (again) inputs[i] = again;
    }
  } else if (!IsWorthRepeating(*node)) {
    return {};
  }
  Origin origin = node->origin();
  origin.role = Role::kRecompute;
  b.set_origin(origin);
  return repeated[node->id()] = b.Clone(*node, inputs).Get(0);
}

absl::StatusOr<bool> RepeatIn(const Registry& registry, Graph& graph) {
  Builder b(registry, graph);
  Values repeated(graph.node_count());
  const std::vector<bool> is_step = FindSteps(graph);
  bool changed = false;
  for (Node* reader : graph.nodes()) {
    if (reader->origin().role != Role::kBackward) continue;
    b.InsertBefore(reader);
    for (int i = 0; i < reader->input_count(); ++i) {
      const Value again = Again(b, *reader, i, is_step, repeated);
      ABSL_RETURN_IF_ERROR(b.status());
      if (!again) continue;
      graph.SetInput(reader, i, again);
      changed = true;
    }
  }
  if (changed) graph.EraseUnused();
  return changed;
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return ForEachGraph(*program.graph, [&](Graph& graph) {
    return RepeatIn(context.registry, graph);
  });
}

}  // namespace

void AddRepeating(Registry& registry) {
  registry.AddPass({.name = "cpu_repeat_gelu",
                    .section = Section::kBackend,
                    .before = {"cpu_share_gelu", "cpu_fold_sums"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Computes a large activation or RMS norm again "
                               "rather than keep its output"});
}

}  // namespace benday::cpu
