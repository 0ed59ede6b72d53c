// Stores a model's weights in bytes.

#ifndef BENDAY_FRONTEND_REWRITES_INT8_H_
#define BENDAY_FRONTEND_REWRITES_INT8_H_

#include <cstdint>

#include "core/base/status.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

inline constexpr int64_t kLeastInt8Opset = 10;

// Each large matrix, filter or table that would train becomes int8, with a
// scale for each of its output channels, behind a DequantizeLinear. Activations
// stay floats, so no data is needed, and a row's result does not depend on its
// batch.
absl::StatusOr<Model> WithInt8Weights(const Registry& registry, Model model);

}  // namespace benday

#endif  // BENDAY_FRONTEND_REWRITES_INT8_H_
