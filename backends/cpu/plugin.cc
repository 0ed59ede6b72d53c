// The cpu backend: vectorised and threaded kernels, over the reference ones.

#include "core/plugin/plugin.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "backends/cpu/attention_ops.h"
#include "backends/cpu/forms.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/passes/passes.h"
#include "backends/cpu/threads.h"
#include "backends/host/host_backend.h"
#include "core/base/status.h"
#include "core/ir/op.h"
#include "core/plugin/communicator.h"

namespace benday::cpu {
namespace {

class CpuBackend final : public host::HostBackend {
 public:
  CpuBackend(const Registry& registry, KernelContext context, bool measures)
      : HostBackend(registry, {kBackend, host::kReferenceBackend}, context,
                    measures) {}

  DeviceMemory& memory() override { return memory_; }

  // An elementwise composite stays one node until the fuser takes it.
  bool Supports(const Node& node) const override {
    return HostBackend::Supports(node) ||
           (node.def().elementwise && node.def().decompose != nullptr);
  }

 private:
  CpuMemory memory_;
};

// Ranks divide the cores that they share, unless OMP_NUM_THREADS is set.
int ThreadsFor(const BackendOptions& options) {
  if (options.threads > 0) return options.threads;
  const bool shares = options.communicator != nullptr &&
                      std::getenv("OMP_NUM_THREADS") == nullptr;
  return std::max(
      DefaultThreads() / (shares ? options.communicator->neighbours() : 1), 1);
}

absl::StatusOr<std::unique_ptr<Backend>> Create(const Registry& registry,
                                                const BackendOptions& options) {
  ABSL_RETURN_IF_ERROR(host::CheckOptions(kBackend, options));
  if (options.threads > kMaxThreads) {
    return Invalid("the number of threads must be at most ", kMaxThreads,
                   ", but is ", options.threads);
  }
  return std::make_unique<CpuBackend>(
      registry, KernelContext{ThreadsFor(options), options.communicator},
      host::AsksForReports(options));
}

void AddAll(Registry& registry) {
  registry.AddBackend({kBackend, Create});
  AddAttentionOps(registry);
  AddAttentionKeeping(registry);
  AddAttentionPacking(registry);
  AddChannelsLast(registry);
  AddFusion(registry);
  AddGeluRepeating(registry);
  AddGeluDerivatives(registry);
  AddMatMulFolding(registry);
  AddSumFolding(registry);
  AddUpdateFolding(registry);
  AddWeightPacking(registry);
  AddAttentionKernels(registry);
  AddConvolutionKernels(registry);
  AddElementwiseKernels(registry);
  AddMatMulKernels(registry);
  AddMovementKernels(registry);
  AddPoolingKernels(registry);
  AddReductionKernels(registry);
  AddRowKernels(registry);
  AddUpdateKernels(registry);
}

}  // namespace
}  // namespace benday::cpu

BENDAY_PLUGIN(registry) { benday::cpu::AddAll(registry); }
