// How the cpu backend's kernels are registered.

#ifndef BENDAY_BACKENDS_CPU_KERNELS_KERNELS_H_
#define BENDAY_BACKENDS_CPU_KERNELS_KERNELS_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "backends/cpu/ops.h"  // IWYU pragma: export
#include "core/plugin/backend.h"
#include "core/plugin/registry.h"

namespace benday::cpu {

// For a class with Code(node, threads), scratch_bytes() and Run(args).
template <typename Code>
Kernel KernelOf(const Node& node, const KernelContext& context) {
  const auto code = std::make_shared<const Code>(node, context.threads);
  const auto run = [code](const KernelArgs& args) {
    code->Run(args);
    return absl::OkStatus();
  };
  return {run, code->scratch_bytes()};
}

// Nodes that `supports` refuses get the reference kernel or, if composite, are
// decomposed. A kernel never sees a node whose outputs are all empty.
inline void AddKernel(
    Registry& registry, std::string_view op,
    std::function<Kernel(const Node&, const KernelContext&)> prepare,
    std::function<bool(const Node&)> supports = nullptr) {
  registry.AddKernel(
      {kBackend, std::string(op), std::move(prepare), std::move(supports)});
}

void AddAttentionKernels(Registry& registry);
void AddBlendingKernels(Registry& registry);
void AddCollectiveKernels(Registry& registry);
void AddConvolutionKernels(Registry& registry);
void AddElementwiseKernels(Registry& registry);
void AddMatMulKernels(Registry& registry);
void AddMovementKernels(Registry& registry);
void AddOrderingKernels(Registry& registry);
void AddOutputLayerKernels(Registry& registry);
void AddPoolingKernels(Registry& registry);
void AddReductionKernels(Registry& registry);
void AddRowKernels(Registry& registry);
void AddUpdateKernels(Registry& registry);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_KERNELS_KERNELS_H_
