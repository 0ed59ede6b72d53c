#include "backends/host/report.h"

#include <string>

#include "nlohmann/json.hpp"

namespace benday::host {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Report::Step, op, source,
                                                  types, role, device, calls,
                                                  seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Report::Tensor, name, type,
                                                  bytes, always_live)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Report::Device, name,
                                                  always_live_bytes, peak_bytes,
                                                  peak_step, live_bytes,
                                                  live_at_peak, tile_bytes,
                                                  busy_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Report::Span, device, name,
                                                  kind, start, seconds, stage,
                                                  part)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Report::Tiled, fits, verdict,
                                                  tile_capacity_bytes,
                                                  fullest_tile_bytes, cycles,
                                                  host_cycles, clock_hertz)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Report, device, estimated,
                                                  replicas, seconds,
                                                  streaming_bytes, steps,
                                                  devices, timeline, notes)

std::string ToJson(const Report& report) {
  nlohmann::json json = report;
  if (report.pipeline_utilisation) {
    json["pipeline_utilisation"] = *report.pipeline_utilisation;
  }
  if (report.tiled) json.update(*report.tiled);
  return json.dump(-1, ' ', /*ensure_ascii=*/false,
                   nlohmann::json::error_handler_t::replace);
}

}  // namespace benday::host
