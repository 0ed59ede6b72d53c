#include "backends/host/live_memory.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "core/base/status.h"

namespace benday::host {
namespace {

using Buffer = Residence::Buffer;

bool IsIn(const Buffer& buffer, int memory) {
  return buffer.memory == memory ||
         (memory >= 0 && buffer.memory == Residence::kEverywhere);
}

Report::Device Describe(const Residence& residence, int memory) {
  Report::Device device;
  const int steps = static_cast<int>(residence.steps.size());
  std::vector<int64_t> changes(steps + 1);
  for (const Buffer& buffer : residence.buffers) {
    if (!IsIn(buffer, memory)) continue;
    const int64_t bytes = buffer.type.bytes();
    if (buffer.always_live()) {
      device.always_live_bytes += bytes;
    } else if (buffer.first <= buffer.last) {
      changes[std::clamp(buffer.first, 0, steps)] += bytes;
      changes[std::clamp(buffer.last + 1, 0, steps)] -= bytes;
    }
  }
  changes[0] += device.always_live_bytes;
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  const auto peak = std::ranges::max_element(changes);
  device.peak_bytes = *peak;
  device.peak_step = static_cast<int>(peak - changes.begin());
  changes.pop_back();
  device.live_bytes = std::move(changes);

  for (const Buffer& buffer : residence.buffers) {
    if (IsIn(buffer, memory) &&
        (buffer.always_live() || (buffer.first <= device.peak_step &&
                                  device.peak_step <= buffer.last))) {
      device.live_at_peak.push_back({buffer.name, buffer.type.ToString(),
                                     buffer.type.bytes(),
                                     buffer.always_live()});
    }
  }
  std::ranges::stable_sort(device.live_at_peak, std::greater(),
                           &Report::Tensor::bytes);
  return device;
}

}  // namespace

void AddLiveMemory(const Residence& residence, Report& report) {
  for (int i = 0; i < residence.devices; ++i) {
    report.devices.push_back(Describe(residence, i));
    report.devices.back().name = absl::StrCat("Device ", i);
  }
  report.streaming_bytes =
      Describe(residence, Residence::kStreaming).peak_bytes;
}

}  // namespace benday::host
