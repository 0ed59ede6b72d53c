#include "backends/cpu/backend.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "backends/cpu/onednn_loader.h"
#include "backends/cpu/ops.h"
#include "backends/cpu/threads.h"
#include "core/plugin/communicator.h"

namespace benday::cpu {
namespace {

bool HasBfloat16() { return __builtin_cpu_supports("avx512bf16"); }

class CpuBackend final : public host::HostBackend {
 public:
  CpuBackend(const Registry& registry, KernelContext context, bool measures,
             bool prefers_onednn)
      : HostBackend(registry, {kBackend, host::kReferenceBackend}, context,
                    measures),
        prefers_onednn_(prefers_onednn) {}

  bool prefers_onednn() const { return prefers_onednn_; }

  DeviceMemory& memory() override { return memory_; }

  // An elementwise composite stays one node until the fuser takes it.
  bool Supports(const Node& node) const override {
    return HostBackend::Supports(node) ||
           (node.def().elementwise && node.def().decompose != nullptr);
  }

  // Intel's cores are as fast in f32 as with AVX-512's bfloat16.
  bool MultipliesFaster(DType dtype) const override {
    return dtype == DType::kBF16 &&
           (HasMatrixUnits() || (HasBfloat16() && __builtin_cpu_is("amd")));
  }

 protected:
  host::CrewRunner crew_runner() const override { return RunCrews; }

 private:
  CpuMemory memory_;
  bool prefers_onednn_;
};

// Ranks divide the cores that they share, unless OMP_NUM_THREADS is set.
int ThreadsFor(const BackendOptions& options) {
  if (options.threads > 0) return options.threads;
  const bool shares = options.communicator != nullptr &&
                      std::getenv("OMP_NUM_THREADS") == nullptr;
  return std::max(
      DefaultThreads() / (shares ? options.communicator->neighbours() : 1), 1);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Registry& registry, const BackendOptions& options) {
  const bool prefers_onednn = options.variant == kOneDnnVariant;
  BackendOptions plain = options;
  if (prefers_onednn) plain.variant.clear();
  ABSL_RETURN_IF_ERROR(host::CheckOptions(kBackend, plain));
  if (options.threads > kMaxThreads) {
    return Invalid("the number of threads must be at most ", kMaxThreads,
                   ", but is ", options.threads);
  }
  return std::make_unique<CpuBackend>(
      registry, KernelContext{ThreadsFor(options), options.communicator},
      host::AsksForReports(options), prefers_onednn);
}

bool HasMatrixUnits() {
  return __builtin_cpu_supports("amx-bf16") && OneDnn().has_matrix_units();
}

bool LeavesToOneDnn(const Backend& backend, DType dtype) {
  const auto* cpu = dynamic_cast<const CpuBackend*>(&backend);
  if (cpu == nullptr) return false;
  return dtype == DType::kBF16 ? HasBfloat16() : cpu->prefers_onednn();
}

}  // namespace benday::cpu
