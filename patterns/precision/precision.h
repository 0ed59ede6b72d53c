// The option that has products round their operands.

#ifndef BENDAY_PATTERNS_PRECISION_PRECISION_H_
#define BENDAY_PATTERNS_PRECISION_PRECISION_H_

#include <cstdint>
#include <string_view>

#include "core/base/dtype.h"
#include "core/plugin/backend.h"

namespace benday {

struct Precision {
  static constexpr std::string_view kName = "precision";

  enum class Mode : uint8_t {
    kFloat32,   // Nothing is rounded that the model does not round.
    kBFloat16,  // Products and convolutions take bfloat16, and sum in float32.
    kAuto,      // That, on a device that it makes faster.
  };

  // In the order of the modes.
  static constexpr std::string_view kModeNames[] = {"float32", "bfloat16",
                                                    "auto"};

  bool RoundsOn(const Backend& backend) const {
    return mode == Mode::kBFloat16 ||
           (mode == Mode::kAuto && backend.MultipliesFaster(DType::kBF16));
  }

  Mode mode = Mode::kFloat32;
};

}  // namespace benday

#endif  // BENDAY_PATTERNS_PRECISION_PRECISION_H_
