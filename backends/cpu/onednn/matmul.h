// The kernel of cpu.onednn_matmul.

#ifndef BENDAY_BACKENDS_CPU_ONEDNN_MATMUL_H_
#define BENDAY_BACKENDS_CPU_ONEDNN_MATMUL_H_

#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

bool HasOneDnnMatMul(const Node& node);
absl::StatusOr<Kernel> PrepareOneDnnMatMul(const Node& node,
                                           const KernelContext& context);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_ONEDNN_MATMUL_H_
