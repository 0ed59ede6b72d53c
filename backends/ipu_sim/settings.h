// What a session can say to the simulator; docs/ipu.md lists the names.

#ifndef BENDAY_BACKENDS_IPU_SIM_SETTINGS_H_
#define BENDAY_BACKENDS_IPU_SIM_SETTINGS_H_

#include <cstdint>

#include "backends/ipu_sim/model/device.h"
#include "backends/ipu_sim/model/estimate.h"
#include "backends/ipu_sim/numbers.h"
#include "core/base/status.h"
#include "core/plugin/backend.h"

namespace benday::ipu_sim {

struct Settings {
  Device device;
  int64_t ipus = 0;  // 0 for as many as a program needs.
  EstimateOptions estimate;
  Arithmetic arithmetic;
  bool report_only = false;
};

absl::StatusOr<Settings> ReadSettings(const BackendOptions& given);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_SETTINGS_H_
