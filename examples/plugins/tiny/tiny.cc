// A small backend. It multiplies f32 matrices itself, and leaves every other
// node to the reference kernels, so it runs any model from the first day.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "backends/host/host_backend.h"
#include "core/plugin/plugin.h"
#include "ops/vocabulary.h"

namespace example {
namespace {

using namespace benday;  // NOLINT(google-build-using-namespace)

constexpr char kTiny[] = "tiny";

absl::StatusOr<std::unique_ptr<Backend>> Create(const Registry& registry,
                                                const BackendOptions& options) {
  ABSL_RETURN_IF_ERROR(host::CheckOptions(kTiny, options));
  return std::make_unique<host::HostBackend>(
      registry, std::vector<std::string>{kTiny, host::kReferenceBackend},
      KernelContext{.communicator = options.communicator},
      host::AsksForReports(options));
}

bool IsF32Matrix(const Node& node) {
  return node.output().dtype() == DType::kF32 && node.output().rank() == 2;
}

Kernel PrepareMatMul(const Node& node, const KernelContext& /*context*/) {
  const bool transpose_a = node.attrs().GetBool("transpose_a");
  const bool transpose_b = node.attrs().GetBool("transpose_b");
  const int64_t m = node.output().dim(0), n = node.output().dim(1);
  const int64_t k = node.input(0).dim(transpose_a ? 0 : 1);
  return {[=](const KernelArgs& args) {
    const float *a = args.in<float>(0), *b = args.in<float>(1);
    float* c = args.out<float>();
    std::fill_n(c, m * n, 0.0F);
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t p = 0; p < k; ++p) {
        const float factor = a[transpose_a ? (p * m) + i : (i * k) + p];
        for (int64_t j = 0; j < n; ++j) {
          c[(i * n) + j] += factor * b[transpose_b ? (j * k) + p : (p * n) + j];
        }
      }
    }
    return absl::OkStatus();
  }};
}

}  // namespace

BENDAY_PLUGIN(registry) {
  registry.AddBackend({.name = kTiny, .create = Create});
  registry.AddKernel({.backend = kTiny,
                      .op = std::string(op::kMatMul),
                      .prepare = PrepareMatMul,
                      .supports = IsF32Matrix});
}

}  // namespace example
