// The reference backend: plain loops on one thread, for every primitive and
// type. It is the oracle for other backends, and it folds constants.

#include "core/plugin/plugin.h"

#include <memory>
#include <string>
#include <vector>

#include "backends/host/host_backend.h"
#include "backends/reference/kernels.h"
#include "core/base/status.h"

namespace benday::reference {
namespace {

absl::StatusOr<std::unique_ptr<Backend>> Create(const Registry& registry,
                                                const BackendOptions& options) {
  ABSL_RETURN_IF_ERROR(host::CheckOptions(host::kReferenceBackend, options));
  return std::make_unique<host::HostBackend>(
      registry, std::vector<std::string>{host::kReferenceBackend},
      KernelContext{.communicator = options.communicator},
      host::AsksForReports(options));
}

void AddAll(Registry& registry) {
  registry.AddBackend({host::kReferenceBackend, Create});
  AddEvaluator(registry);
  AddCheckKernels(registry);
  AddCollectiveKernels(registry);
  AddTransferKernels(registry);
  AddConvolutionKernels(registry);
  AddElementwiseKernels(registry);
  AddMovementKernels(registry);
  AddOrderingKernels(registry);
  AddQuantizedKernels(registry);
  AddReductionKernels(registry);
  AddSelectionKernels(registry);
}

}  // namespace
}  // namespace benday::reference

BENDAY_PLUGIN(registry) { benday::reference::AddAll(registry); }
