// A GELU and its derivative share an exponential, so one kernel gives both. The
// product that reaches the GELU in the backward pass then applies the
// derivative.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/passes/passes.h"
#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/threads.h"
#include "core/base/status.h"
#include "core/ir/op.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

absl::StatusOr<Types> Infer(const Node& node) {
  const TensorType& x = node.input().type();
  if (x.dtype != DType::kF32) return Invalid("takes f32, not ", x.ToString());
  const bool narrows = node.attrs().GetBool("narrows");
  return Types{{narrows ? DType::kBF16 : DType::kF32, x.shape}, x};
}

Values Decomposed(OpBuilder b, const Node& node) {
  const Value x = node.input();
  Attributes attrs = node.attrs();
  attrs.Erase("narrows");
  return {b.Cast(b.Emit(op::kGelu, x, attrs), node.output().dtype()),
          b.Emit(op::kGeluGrad, {x, b.Full(x.type(), 1)}, attrs)};
}

Kernel Prepare(const Node& node, const KernelContext& context) {
  constexpr double kCyclesPerElement = 2.5;
  const Split split(node.input().size(), kCyclesPerElement, context.threads);
  const bool by_tanh = node.attrs().GetBool("tanh");
  const bool narrows = node.attrs().GetBool("narrows");
  return {[=, lanes = GetLaneRoutines()](const KernelArgs& args) {
    split.Share([&](int, int64_t begin, int64_t end) {
      std::array<float, 512> wide;
      const int64_t most = narrows ? std::ssize(wide) : end - begin;
      for (int64_t at = begin; at < end; at += most) {
        const int64_t count = std::min(most, end - at);
        lanes.gelu_and_derivative(
            args.in<float>(0) + at, by_tanh,
            narrows ? wide.data() : args.out<float>(0) + at,
            args.out<float>(1) + at, count);
        if (narrows) {
          lanes.narrow(wide.data(), DType::kBF16, args.out<uint16_t>(0) + at,
                       count);
        }
      }
    });
    return absl::OkStatus();
  }};
}

// The cast to bf16 that alone reads the node's output, or null.
Node* RoundingOf(const Node& gelu) {
  if (!gelu.output().has_one_use()) return nullptr;
  Node* reader = gelu.output().uses()[0].user;
  return reader != nullptr && reader->is(op::kCast) &&
                 reader->output().dtype() == DType::kBF16
             ? reader
             : nullptr;
}

// The product whose result only `gradient` reads, if it can take a factor.
const Node* ProductBefore(const Node& gradient) {
  constexpr int64_t kSmallest = 64 << 10;
  const Node* product = SourceOf(gradient, 1, op::kMatMul, /*sole=*/true);
  const int64_t size = gradient.output().size();
  const bool suits = product != nullptr && IsF32(gradient) && IsF32(*product) &&
                     size >= kSmallest && product->output().size() == size &&
                     gradient.input(0).size() == size && TakesFactor(*product);
  return suits ? product : nullptr;
}

// The last GELU of the gradient's input. Null if anything else reads that,
// since the derivative would then be kept beside it, and not in its place.
Node* LastGelu(const Node& gradient, const std::vector<int>& positions) {
  Node* last = nullptr;
  for (const auto& [user, index] : gradient.input(0).uses()) {
    if (user == &gradient) continue;
    if (user == nullptr || !user->is(op::kGelu) ||
        user->attrs() != gradient.attrs() ||
        user->origin().placement != gradient.origin().placement) {
      return nullptr;
    }
    if (last == nullptr || positions[user->id()] > positions[last->id()]) {
      last = user;
    }
  }
  return last;
}

absl::StatusOr<bool> ShareIn(const Registry& registry, Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<int> positions(graph.node_count());
  for (int i = 0; i < std::ssize(nodes); ++i) positions[nodes[i]->id()] = i;

  Builder b(registry, graph);
  bool changed = false;
  for (Node* gradient : nodes) {
    if (gradient->erased() || !gradient->is(op::kGeluGrad)) continue;
    const Node* product = ProductBefore(*gradient);
    Node* gelu = product != nullptr ? LastGelu(*gradient, positions) : nullptr;
    if (gelu == nullptr) continue;

    b.InsertBefore(std::ranges::min(
        gelu, gradient, {}, [&](Node* node) { return positions[node->id()]; }));
    b.set_origin(gelu->origin());
    Node* rounding = RoundingOf(*gelu);
    Node* replaced = rounding != nullptr ? rounding : gelu;
    Attributes attrs = gelu->attrs();
    if (rounding != nullptr) attrs.Set("narrows", 1);
    const Values both = b.EmitAll(kGeluAndDerivative, gelu->inputs(), attrs);
    b.InsertBefore(gradient);
    b.set_origin(product->origin());
    const OpBuilder ops(b);
    const Value factor = ops.Reshape(both.Get(1), product->output().shape());
    const Value dx = ops.Reshape(
        b.Emit(kMatMulMul, {product->input(0), product->input(1), factor},
               product->attrs()),
        gradient->output().shape());
    ABSL_RETURN_IF_ERROR(b.status());

    graph.ReplaceAllUses(replaced->output(), both[0]);
    graph.ReplaceAllUses(gradient->output(), dx);
    graph.EraseIfUnused(replaced);
    graph.EraseIfUnused(gradient);
    changed = true;
  }
  return changed;
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return ForEachGraph(*program.graph, [&](Graph& graph) {
    return ShareIn(context.registry, graph);
  });
}

}  // namespace

void AddGeluDerivatives(Registry& registry) {
  registry.AddOp({.key = std::string(kGeluAndDerivative),
                  .attributes = "tanh:int? narrows:int?",
                  .infer = Infer,
                  .decompose = Decomposed,
                  .may_overwrite = [](const Node&, int output, int) {
                    return output == 1;
                  }});
  AddKernel(registry, kGeluAndDerivative, Prepare);
  registry.AddPass({.name = "cpu_share_gelu",
                    .section = Section::kBackend,
                    .before = {"cpu_fold_adds", "cpu_fold_sums"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Computes a GELU with its derivative, which the "
                               "backward product applies"});
}

}  // namespace benday::cpu
