#include "backends/ipu_sim/model/estimate.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "backends/ipu_sim/model/advice.h"
#include "backends/ipu_sim/model/memory.h"
#include "backends/ipu_sim/model/step_cost.h"
#include "backends/ipu_sim/model/tile.h"
#include "backends/ipu_sim/model/timeline.h"

namespace benday::ipu_sim {
namespace {

using host::Report;
using host::Residence;

// Estimates of a fullest tile are this near to the published ones.
constexpr double kMargin = 0.05;

// The cycles for which a run waits for the host.
struct HostWaits {
  double before = 0;
  double after = 0;
};

absl::Status Validate(const Device& device, const EstimateOptions& options) {
  if (device.tiles < 1) return Invalid("an IPU needs at least one tile");
  if (options.io_tiles < 0 || options.io_tiles >= device.tiles) {
    return Invalid("the number of I/O tiles must be from 0 to ",
                   device.tiles - 1, ", not ", options.io_tiles);
  }
  return absl::OkStatus();
}

// A loop streams its parts, which I/O tiles can do while the others compute.
// Other inputs and outputs are sent whole.
HostWaits FindHostWaits(const Program& program, const Residence& residence,
                        const std::vector<StepCost>& costs,
                        const Timeline& timeline, const Device& device,
                        bool overlaps) {
  HostWaits whole;
  HostWaits streamed;
  int64_t output_bytes = 0;
  for (const Result& result : program.graph->results()) {
    if (!result.tied_to) output_bytes += ChipBytes(result.value.type());
  }
  for (const Residence::Buffer& buffer : residence.buffers) {
    const bool is_input = buffer.kind == Residence::Buffer::Kind::kInput;
    if (is_input && buffer.memory >= 0) {
      whole.before += HostCycles(device, ChipBytes(buffer.type));
    } else if (!is_input && buffer.memory == Residence::kHost) {
      output_bytes -= ChipBytes(buffer.type);
    }
  }
  if (output_bytes > 0) whole.after = HostCycles(device, output_bytes);
  for (size_t i = 0; i < costs.size(); ++i) {
    if (costs[i].kind != StepCost::Kind::kHost) continue;
    const int output = residence.steps[i].outputs[0];
    const bool sends = residence.buffers[output].memory == Residence::kHost;
    (sends ? streamed.after : streamed.before) +=
        costs[i].cycles * timeline.calls[i];
  }
  const double total = streamed.before + streamed.after;
  const double exposed =
      overlaps && total > 0 ? std::max(0.0, 1 - (timeline.cycles / total)) : 1;
  return {whole.before + (exposed * streamed.before),
          whole.after + (exposed * streamed.after)};
}

// The transfers with the host are gathered at the two ends.
std::vector<Report::Span> SpansOf(const Timeline& timeline,
                                  const HostWaits& waits, double hertz) {
  std::vector<Report::Span> spans;
  if (waits.before > 0) spans.push_back({0, "inputs", "host", 0, waits.before});
  for (Report::Span span : timeline.spans) {
    span.start += waits.before;
    spans.push_back(std::move(span));
  }
  if (waits.after > 0) {
    spans.push_back(
        {0, "outputs", "host", waits.before + timeline.cycles, waits.after});
  }
  std::ranges::stable_sort(spans, {}, &Report::Span::start);
  for (Report::Span& span : spans) {
    span.start /= hertz;
    span.seconds /= hertz;
  }
  return spans;
}

void AddSteps(const Residence& residence, const std::vector<StepCost>& costs,
              const Timeline& timeline, double hertz, Report& report) {
  for (size_t i = 0; i < costs.size(); ++i) {
    const Node& node = *residence.steps[i].node;
    report.steps.push_back(
        {.op = std::string(node.op()),
         .source = node.origin().source,
         .types = TypesOf(node),
         .role = std::string(costs[i].role),
         .device = residence.steps[i].device,
         .calls = timeline.calls[i],
         .seconds = costs[i].cycles * timeline.calls[i] / hertz});
  }
}

void AddMemory(const Program& program, const Residence& residence,
               const std::vector<StepCost>& costs, const Device& device,
               int io_tiles, Report& report) {
  std::vector<Usage> usages;
  for (int ipu = 0; ipu < residence.devices; ++ipu) {
    Memory memory = MapMemory(residence, costs, ipu, device.tiles, io_tiles);
    memory.report.name = absl::StrCat("IPU ", ipu);
    report.devices.push_back(std::move(memory.report));
    usages.push_back(memory.usage);
  }
  for (const Residence::Buffer& buffer : residence.buffers) {
    if (buffer.memory != Residence::kStreaming) continue;
    report.streaming_bytes += ChipBytes(buffer.type);
  }
  const int fullest = FullestIpu(report);
  Report::Tiled& tiled = *report.tiled;
  tiled.fullest_tile_bytes =
      std::ranges::max(report.devices[fullest].tile_bytes);
  const double share =
      static_cast<double>(tiled.fullest_tile_bytes) / device.tile_bytes;
  tiled.fits = share <= 1 - kMargin;
  tiled.verdict = share > 1 + kMargin ? "does not fit" : "too close to tell";
  if (tiled.fits) tiled.verdict = "fits";
  if (!tiled.fits) report.notes = Advise(usages[fullest], report, program);

  const auto over = std::ranges::find(costs, true, &StepCost::over_budget);
  if (over == costs.end()) return;
  const Report::Step& step = report.steps[over - costs.begin()];
  report.notes.push_back(absl::StrCat(
      "No plan for the ", step.op, step.source.empty() ? "" : " of ",
      step.source,
      " meets the available memory proportion, so it has the smallest."));
}

}  // namespace

absl::StatusOr<Report> Estimate(const Registry& registry,
                                const Program& program,
                                const Residence& residence,
                                const Device& device,
                                const EstimateOptions& options) {
  ABSL_RETURN_IF_ERROR(Validate(device, options));
  ABSL_ASSIGN_OR_RETURN(const std::vector<StepCost> costs,
                        CostSteps(registry, residence, device, options));
  const bool overlaps = options.io_tiles > 0;
  const Timeline timeline = Schedule(residence, costs, overlaps);
  const HostWaits waits =
      FindHostWaits(program, residence, costs, timeline, device, overlaps);
  const double hertz = device.clock_hertz;
  const double host_cycles = waits.before + waits.after;

  Report report = {
      .device = absl::StrCat("ipu_sim:", device.name),
      .estimated = true,
      .replicas = program.replicas,
      .seconds = (timeline.cycles + host_cycles) / hertz,
      .pipeline_utilisation = timeline.pipeline_utilisation,
      .tiled = Report::Tiled{.tile_capacity_bytes = device.tile_bytes,
                             .cycles = std::llround(timeline.cycles),
                             .host_cycles = std::llround(host_cycles),
                             .clock_hertz = hertz},
      .timeline = SpansOf(timeline, waits, hertz)};
  AddSteps(residence, costs, timeline, hertz, report);
  AddMemory(program, residence, costs, device, options.io_tiles, report);
  for (int ipu = 0; ipu < residence.devices; ++ipu) {
    report.devices[ipu].busy_seconds = timeline.busy[ipu] / hertz;
  }
  if (timeline.abridged) report.notes.emplace_back(kAbridgedNote);
  return report;
}

}  // namespace benday::ipu_sim
