// Computes single nodes at compile time, with the reference kernels.

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "backends/host/host_backend.h"
#include "backends/reference/kernels.h"
#include "backends/reference/work.h"
#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/alias_analysis.h"
#include "core/ir/graph.h"
#include "core/ir/op.h"
#include "ops/vocabulary.h"

namespace benday::reference {
namespace {

using Tensors = std::vector<Tensor>;

absl::StatusOr<Tensors> Evaluate(const Registry& registry, const Node& node,
                                 absl::Span<const Tensor> inputs);

absl::StatusOr<Tensors> EvaluateRegion(const Registry& registry,
                                       const Graph& region,
                                       absl::Span<const Tensor> arguments) {
  Tensors tensors(region.value_count());
  const auto tensor_of = [&](Value value) {
    if (value.is_parameter()) return arguments[value.index()];
    return value.constant() != nullptr ? *value.constant()
                                       : tensors[value.id()];
  };
  for (const Node* node : region.nodes()) {
    Tensors inputs;
    for (Value input : node->inputs()) inputs.push_back(tensor_of(input));
    ABSL_ASSIGN_OR_RETURN(Tensors outputs, Evaluate(registry, *node, inputs));
    for (Value output : node->outputs()) {
      tensors[output.id()] = std::move(outputs[output.index()]);
    }
  }
  Tensors results;
  for (const Result& result : region.results()) {
    results.push_back(tensor_of(result.value));
  }
  return results;
}

absl::StatusOr<Tensors> EvaluateLoop(const Registry& registry, const Node& loop,
                                     absl::Span<const Tensor> inputs) {
  Tensors arguments(1);
  arguments.insert(arguments.end(), inputs.begin(), inputs.end());
  for (int64_t index = 0; index < loop.attrs().GetInt("count"); ++index) {
    arguments[0] = Tensor::Of<int64_t>({}, {index});
    ABSL_ASSIGN_OR_RETURN(
        Tensors carried,
        EvaluateRegion(registry, *loop.regions()[0], arguments));
    std::ranges::move(carried, arguments.begin() + 1);
  }
  return Tensors(arguments.begin() + 1,
                 arguments.begin() + 1 + loop.output_count());
}

absl::Status RunKernel(const Registry& registry, const Node& node,
                       absl::Span<const Tensor> inputs, Tensors& outputs) {
  const KernelDef* def =
      host::FindKernelFor(registry, host::kReferenceBackend, node);
  if (def == nullptr || node.def().collective) {
    return Unsupported(node.op(), " cannot be computed at compile time");
  }
  if (!node.def().can_fail &&
      std::ranges::all_of(outputs, [](auto& t) { return t.size() == 0; })) {
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const Kernel kernel, def->prepare(node, {}));
  ABSL_ASSIGN_OR_RETURN(Tensor scratch,
                        Tensor::Zeros({DType::kU8, {kernel.scratch_bytes}}));
  std::vector<const void*> sources;
  for (const Tensor& input : inputs) sources.push_back(input.data());
  std::vector<void*> targets;
  for (Tensor& output : outputs) targets.push_back(output.mutable_data());
  return kernel.run({sources, targets, scratch.mutable_data()});
}

// Shares the input's elements, unless that would keep unused ones alive.
absl::StatusOr<Tensor> ViewOf(const Node& node, const Tensor& input) {
  const Value output = node.output();
  if (output.dtype() == input.dtype() && output.size() == input.size()) {
    return input.Reshaped(output.shape());
  }
  const auto* bytes = static_cast<const char*>(input.data());
  return Tensor::Borrow(output.type(),
                        bytes + node.def().view(node).value_or(0))
      .Clone();
}

absl::StatusOr<Tensors> Evaluate(const Registry& registry, const Node& node,
                                 absl::Span<const Tensor> inputs) {
  for (const Tensor& input : inputs) {
    if (!input.has_data() && input.size() > 0) {
      return Unsupported("an input of ", node.op(), " has no values yet");
    }
  }
  if (node.is(op::kLoop)) return EvaluateLoop(registry, node, inputs);
  if (node.is(op::kCall)) {
    return EvaluateRegion(registry, *node.regions()[0], inputs);
  }
  if (node.is(op::kBranch)) {
    const int taken = inputs[0].DoubleAt(0) != 0 ? 0 : 1;
    return EvaluateRegion(registry, *node.regions()[taken], inputs.subspan(1));
  }

  Tensors outputs;
  const bool is_view = IsView(node);
  for (Value output : node.outputs()) {
    ABSL_ASSIGN_OR_RETURN(
        outputs.emplace_back(),
        is_view ? ViewOf(node, inputs[0]) : Tensor::Zeros(output.type()));
  }
  if (!is_view || node.def().can_fail) {
    ABSL_RETURN_IF_ERROR(RunKernel(registry, node, inputs, outputs));
  }
  return outputs;
}

absl::StatusOr<Tensors> EvaluateIfQuick(const Registry& registry,
                                        const Node& node,
                                        absl::Span<const Tensor> inputs) {
  if (IsLaborious(node)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the ", node.op(), " that it depends on is over the ",
                     "limit of work at compile time"));
  }
  return Evaluate(registry, node, inputs);
}

}  // namespace

void AddEvaluator(Registry& registry) {
  registry.AddEvaluator(EvaluateIfQuick);
}

}  // namespace benday::reference
