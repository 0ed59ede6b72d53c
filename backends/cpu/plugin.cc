// The cpu backend: vectorised and threaded kernels, over the reference ones.

#include "core/plugin/plugin.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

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

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(std::unique_ptr<Executable> kernels, int threads)
      : kernels_(std::move(kernels)), threads_(threads) {}

  int64_t arena_bytes() const override { return kernels_->arena_bytes(); }
  int64_t streaming_arena_bytes() const override {
    return kernels_->streaming_arena_bytes();
  }
  int64_t held_bytes() const override { return kernels_->held_bytes(); }

  absl::Status Run(const RunArgs& args) override {
    const ThreadScope scope(threads_);
    return kernels_->Run(args);
  }

  absl::StatusOr<std::string> Report() const override {
    return kernels_->Report();
  }

 private:
  std::unique_ptr<Executable> kernels_;
  int threads_;
};

class CpuBackend final : public host::HostBackend {
 public:
  CpuBackend(const Registry& registry, KernelContext context, bool measures)
      : HostBackend(registry, {kBackend, host::kReferenceBackend}, context,
                    measures),
        threads_(context.threads) {}

  DeviceMemory& memory() override { return memory_; }

  // An elementwise composite stays one node until the fuser takes it.
  bool Supports(const Node& node) const override {
    return HostBackend::Supports(node) ||
           (node.def().elementwise && node.def().decompose != nullptr);
  }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(
      const Program& program) override {
    const ThreadScope scope(threads_);
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Executable> kernels,
                          HostBackend::Compile(program));
    return std::make_unique<CpuExecutable>(std::move(kernels), threads_);
  }

 private:
  int threads_;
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
