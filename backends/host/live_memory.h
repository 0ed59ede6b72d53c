// The bytes that are live at each step, on devices that have no tiles.

#ifndef BENDAY_BACKENDS_HOST_LIVE_MEMORY_H_
#define BENDAY_BACKENDS_HOST_LIVE_MEMORY_H_

#include "backends/host/report.h"
#include "backends/host/residence.h"

namespace benday::host {

// Sets the report's `devices`, but for their time, and its `streaming_bytes`.
void AddLiveMemory(const Residence& residence, Report& report);

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_LIVE_MEMORY_H_
