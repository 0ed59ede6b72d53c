// The cpu device, and what its passes ask of it.

#ifndef BENDAY_BACKENDS_CPU_BACKEND_H_
#define BENDAY_BACKENDS_CPU_BACKEND_H_

#include <memory>

#include "backends/cpu/forms.h"
#include "backends/host/host_backend.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// The variant that gives oneDNN the products of f32 too. It runs on any
// processor the code that bfloat16 takes on one with matrix units.
inline constexpr char kOneDnnVariant[] = "onednn";

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Registry& registry, const BackendOptions& options);

// Whether the processor has AMX, and the process may use it.
bool HasMatrixUnits();

// Whether oneDNN is to multiply operands of this type on that backend.
bool LeavesToOneDnn(const Backend& backend, DType dtype);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_BACKEND_H_
