#include "backends/ipu_sim/model/advice.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "backends/ipu_sim/model/estimate.h"
#include "patterns/strategy/strategy.h"

namespace benday::ipu_sim {
namespace {

using host::Report;
using Remedies = std::vector<std::string_view>;

constexpr double kLargeShare = 0.1;
constexpr size_t kNamedTensors = 6;

int64_t FullestTile(const Report::Device& device) {
  return std::ranges::max(device.tile_bytes);
}

bool HasRole(const Report& report, Role role) {
  return std::ranges::count(report.steps, kRoleNames[static_cast<int>(role)],
                            &Report::Step::role) > 0;
}

std::string_view MoreIpus(const Report& report, const Program& program) {
  if (report.devices.size() == 1) return "pipelining over more IPUs";
  return StageDevices(program).size() > 1
             ? "moving layers to another stage of the pipeline"
             : "moving layers to another IPU";
}

std::string_view Sharding(const Program& program) {
  const bool is_whole =
      std::ranges::none_of(program.graph->parameters(), [](Value parameter) {
        return parameter.variable() != nullptr &&
               parameter.variable()->pieces > 1;
      });
  return is_whole ? "sharding over replicas" : "sharding over more replicas";
}

Remedies ForActivations(const Report& report, const Program& program) {
  Remedies remedies = {"a smaller micro-batch", "batch serialisation"};
  if (HasRole(report, Role::kBackward)) {
    remedies[0] = "a smaller micro-batch with gradient accumulation";
    remedies.push_back(HasRole(report, Role::kRecompute) ? "more recomputation"
                                                         : "recomputation");
    remedies.push_back("execution phases with activations off chip");
  }
  remedies.push_back(MoreIpus(report, program));
  return remedies;
}

}  // namespace

int FullestIpu(const Report& report) {
  return static_cast<int>(
      std::ranges::max_element(report.devices, {}, FullestTile) -
      report.devices.begin());
}

std::vector<std::string> Advise(const Usage& usage, const Report& report,
                                const Program& program) {
  struct Share {
    int64_t bytes;
    std::string_view what;
    Remedies remedies;
  };
  std::vector<Share> shares = {
      {usage.weights,
       "Weights take",
       {MoreIpus(report, program),
        "execution phases with weights in streaming memory",
        Sharding(program)}},
      {usage.optimizer_state,
       "Optimizer state takes",
       {"keeping it in streaming memory", Sharding(program)}},
      {usage.activations,
       HasRole(report, Role::kBackward) ? "Activations and gradients take"
                                        : "Activations take",
       ForActivations(report, program)},
      {usage.scratch,
       "Scratch takes",
       {"a lower availableMemoryProportion", "half partials",
        "matmul serialisation"}},
      {usage.code, "Code takes", {"outlining", "fewer serial slices"}}};
  std::ranges::stable_sort(shares, std::greater(), &Share::bytes);
  std::vector<std::string> advice;
  for (const auto& [bytes, what, remedies] : shares) {
    if (bytes < kLargeShare * usage.total()) break;
    advice.push_back(absl::StrCat(
        what, " ", BytesToString(bytes), " of IPU ", FullestIpu(report),
        ": try ", absl::StrJoin(remedies.begin(), remedies.end() - 1, ", "),
        " or ", remedies.back(), "."));
  }
  return advice;
}

std::string ExplainOverflow(const Report& report, const Program& program) {
  if (!report.tiled || !report.tiled->overflows()) return "";
  const int ipu = FullestIpu(report);
  const Report::Device& device = report.devices[ipu];
  std::string text = absl::StrCat(
      "out of memory on IPU ", ipu,
      program.replicas > 1 ? " of each replica" : "",
      ": its fullest tile needs ", FullestTile(device), " bytes and has ",
      report.tiled->tile_capacity_bytes, ". The peak of ",
      BytesToString(device.peak_bytes), ", of which ",
      BytesToString(device.always_live_bytes), " is always live,");
  absl::StrAppend(&text, " is at step ", device.peak_step);
  if (device.peak_step < std::ssize(report.steps)) {
    const Report::Step& step = report.steps[device.peak_step];
    absl::StrAppend(&text, " (", step.role, " ", step.op,
                    step.source.empty() ? "" : " of ", step.source, ")");
  }
  absl::StrAppend(&text, ". The largest live tensors are:");
  for (size_t i = 0; i < std::min(device.live_at_peak.size(), kNamedTensors);
       ++i) {
    const Report::Tensor& tensor = device.live_at_peak[i];
    absl::StrAppend(&text, "\n  ", BytesToString(tensor.bytes), "  ",
                    tensor.name, tensor.type.empty() ? "" : ": ", tensor.type);
  }
  for (const std::string& note : report.notes) {
    if (note != kAbridgedNote) absl::StrAppend(&text, "\n", note);
  }
  return text;
}

}  // namespace benday::ipu_sim
