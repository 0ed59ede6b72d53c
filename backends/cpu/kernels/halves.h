// Runs kernels that are written for f32 on f16 and bf16.

#ifndef BENDAY_BACKENDS_CPU_KERNELS_HALVES_H_
#define BENDAY_BACKENDS_CPU_KERNELS_HALVES_H_

#include <functional>
#include <string_view>

#include "core/base/dtype.h"
#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/plugin/backend.h"
#include "core/plugin/registry.h"

namespace benday::cpu {

inline bool IsHalf(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16;
}

inline bool IsAtMostF32(Value value) {
  return value.dtype() == DType::kF32 || IsHalf(value.dtype());
}

// As AddKernel(), but the kernel also takes the nodes that `supports` would if
// their halves were f32. Those are widened into scratch, and each result is
// rounded once. The graph gets no casts, so it holds only halves between nodes.
void AddWideningKernel(Registry& registry, std::string_view op,
                       const std::function<absl::StatusOr<Kernel>(
                           const Node&, const KernelContext&)>& prepare,
                       const std::function<bool(const Node&)>& supports);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_KERNELS_HALVES_H_
