#include "backends/ipu_sim/model/device.h"

#include <string_view>

namespace benday::ipu_sim {
namespace {

// The three rates are assumed. Jia et al. 2019 measured the latencies.
Device Mk1() {
  return {.name = "mk1",
          .tiles = 1216,
          .tile_bytes = 262'144,
          .clock_hertz = 1.6e9,
          .half_macs = 32,
          .mixed_macs = 32,
          .float_macs = 8,
          .link_bytes_per_second = 55e9,
          .streaming_bytes_per_second = 6e9,
          .host_bytes_per_second = 6e9,
          .link_seconds = 633e-9,
          .hop_seconds = 160e-9,
          .host_seconds = 8.81e-6};
}

// No latencies are published for it, so they are those of Mk1. The host's rate
// is Graphcore's figure for a gateway, and that of streaming is assumed.
Device Mk2() {
  Device device = Mk1();
  device.name = "mk2";
  device.tiles = 1472;
  device.tile_bytes = 638'976;
  device.clock_hertz = 1.33e9;
  device.half_macs = 64;
  device.float_macs = 16;
  device.streaming_bytes_per_second = 5e9;
  device.host_bytes_per_second = 5.5e9;
  return device;
}

Device Bow() {
  Device device = Mk2();
  device.name = "bow";
  device.clock_hertz = 1.85e9;
  return device;
}

}  // namespace

absl::StatusOr<Device> FindDevice(std::string_view variant) {
  if (variant.empty()) return Mk2();
  for (const Device& device : {Mk1(), Mk2(), Bow()}) {
    if (device.name == variant) return device;
  }
  return Invalid("there is no simulated IPU '", variant,
                 "'; there are mk1, mk2 and bow");
}

}  // namespace benday::ipu_sim
