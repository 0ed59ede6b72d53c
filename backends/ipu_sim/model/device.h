// The simulated chips, as data.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_DEVICE_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_DEVICE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace benday::ipu_sim {

struct Device {
  std::string name;  // "mk1", "mk2" or "bow".
  int tiles = 0;     // Set it lower for a small model device.
  int64_t tile_bytes = 0;
  double clock_hertz = 0;

  // Multiply-accumulates of one tile's matrix unit in a cycle.
  int half_macs = 0;   // Halves, summed as halves.
  int mixed_macs = 0;  // Halves, summed as floats.
  int float_macs = 0;

  // What one IPU achieves in one direction.
  double link_bytes_per_second = 0;
  double streaming_bytes_per_second = 0;
  double host_bytes_per_second = 0;

  double link_seconds = 0;  // The latency to a neighbouring IPU,
  double hop_seconds = 0;   // what each further hop adds,
  double host_seconds = 0;  // and that to the host or to streaming memory.
};

// `variant` is "mk1", "mk2" or "bow". Empty means "mk2".
absl::StatusOr<Device> FindDevice(std::string_view variant);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_DEVICE_H_
