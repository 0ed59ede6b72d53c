// The orders in which the cpu backend keeps frozen weights, so that its kernels
// need not pack them in every run. Each has as many bytes as the weight.

#ifndef BENDAY_BACKENDS_CPU_FORMS_H_
#define BENDAY_BACKENDS_CPU_FORMS_H_

#include <optional>
#include <string_view>

#include "backends/host/host_memory.h"
#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// A panel is GemmRoutines::panel_columns columns of a matrix, row by row. The
// last one is narrower if the columns run out.
inline constexpr std::string_view kPanels = "panels";
inline constexpr std::string_view kTransposedPanels = "transposed_panels";

// Likewise for bf16, but a row of a panel has two terms of each column, side by
// side. Only the copies that a step packs for its loops have these.
inline constexpr std::string_view kPairs = "pairs";
inline constexpr std::string_view kTransposedPairs = "transposed_pairs";

inline bool IsPaired(std::string_view form) {
  return form == kPairs || form == kTransposedPairs;
}

// Of f32 filters: [panel of filters, tap, channel, filter within the panel].
// All panels are whole.
inline constexpr std::string_view kTapPanels = "tap_panels";

// The rows and columns of a weight, if exactly two of its axes are longer
// than 1.
std::optional<Shape> AsMatrix(Shape shape);

// Whether a weight of this type can have that form.
bool HasForm(const TensorType& type, std::string_view form);

// The kernel of cpu.pack and cpu.unpack.
Kernel PrepareReorder(const Node& node, const KernelContext& context);

class CpuMemory final : public host::HostMemory {
 public:
  absl::Status Pack(const Buffer& weight, const TensorType& type,
                    std::string_view form) override;
  absl::Status Unpack(const Buffer& weight, const TensorType& type,
                      std::string_view form) override;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_FORMS_H_
