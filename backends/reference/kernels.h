// The parts of the reference backend.

#ifndef BENDAY_BACKENDS_REFERENCE_KERNELS_H_
#define BENDAY_BACKENDS_REFERENCE_KERNELS_H_

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "backends/host/host_backend.h"
#include "core/ir/graph.h"
#include "core/plugin/backend.h"
#include "core/plugin/registry.h"

namespace benday::reference {

// Adds a kernel for every node of `op`. It is never run on a node whose outputs
// are all empty, unless the op can fail.
inline void AddKernel(Registry& registry, std::string_view op,
                      std::function<Kernel(const Node&)> prepare) {
  registry.AddKernel({.backend = host::kReferenceBackend,
                      .op = std::string(op),
                      .prepare = [prepare = std::move(prepare)](
                                     const Node& node, const KernelContext&) {
                        return prepare(node);
                      }});
}

void AddCheckKernels(Registry& registry);
void AddCollectiveKernels(Registry& registry);
void AddConvolutionKernels(Registry& registry);
void AddElementwiseKernels(Registry& registry);
void AddMovementKernels(Registry& registry);
void AddOrderingKernels(Registry& registry);
void AddQuantizedKernels(Registry& registry);
void AddReductionKernels(Registry& registry);
void AddSelectionKernels(Registry& registry);
void AddTransferKernels(Registry& registry);

void AddEvaluator(Registry& registry);

}  // namespace benday::reference

#endif  // BENDAY_BACKENDS_REFERENCE_KERNELS_H_
