#include "backends/host/profile.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "backends/host/live_memory.h"
#include "core/base/status.h"
#include "core/ir/buffer_plan.h"
#include "core/ir/graph.h"
#include "core/ir/op.h"
#include "core/plugin/backend.h"
#include "ops/vocabulary.h"
#include "patterns/strategy/strategy.h"

namespace benday::host {
namespace {

constexpr int kFewestRuns = 3;
constexpr int kMostRuns = 25;
constexpr double kEnoughSeconds = 0.25;

// Kernels share spans so as to have about this many. A timeline ends at twice
// as many.
constexpr int64_t kSpans = 10'000;

double Seconds(std::chrono::steady_clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Such as "f32[2,3] f32[3] -> f32[2,3]", after the ops of a fused formula.
std::string DescribeTypes(const Node& node) {
  if (RunsRegions(node)) return "";
  std::string text;
  for (const Region& region : node.regions()) {
    for (const Node* inner : region->nodes()) {
      absl::StrAppend(&text, inner->previous() == nullptr ? "{" : " ",
                      inner->op(), inner->next() == nullptr ? "} " : "");
    }
  }
  for (Value input : node.inputs()) {
    absl::StrAppend(&text, input.type().ToString(), " ");
  }
  absl::StrAppend(&text, "->");
  for (Value output : node.outputs()) {
    absl::StrAppend(&text, " ", output.type().ToString());
  }
  return text;
}

std::string_view RoleOf(const Node& node) {
  return kRoleNames[static_cast<int>(node.origin().role)];
}

std::string_view SpanKind(const Node& node) {
  if (node.def().collective) return "collective";
  if (node.is(op::kCopy)) return "link";
  if (node.is(op::kLoad) || node.is(op::kStore)) return "streaming";
  return RoleOf(node);
}

}  // namespace

bool Profile::IsRequested() {
  const char* value = std::getenv("BENDAY_PROFILE");  // NOLINT(*-mt-unsafe)
  return value != nullptr && std::string_view(value) == "1";
}

Profile::Profile(const Program& program, Residence residence)
    : replicas_(program.local_replicas()),
      residence_(std::move(residence)),
      owners_(residence_.steps.size(), -1),
      indices_(residence_.steps.size()) {
  const bool pipelined = StageDevices(program).size() > 1;
  for (int i = 0; i < std::ssize(residence_.steps); ++i) {
    const Residence::Step& step = residence_.steps[i];
    const Node& node = *step.node;
    node_places_[&node].push_back(i);
    if (!node.is(op::kLoop) && !node.is(op::kStage)) continue;
    body_places_[node.regions()[0].get()].push_back(i);
    // The model's own loops have a source, and a pipeline's counts cycles.
    if (node.is(op::kStage) ||
        (!pipelined && owners_[i] < 0 && node.origin().source.empty())) {
      std::fill(owners_.begin() + i + 1,
                owners_.begin() + step.region_ends.back(), i);
    }
  }
}

void Profile::Instrument(const Node& node, Kernel& kernel) {
  const auto found = node_places_.find(&node);
  if (found == node_places_.end()) return;  // A view.
  kernel.run = [this, &places = found->second,
                run = std::move(kernel.run)](const KernelArgs& args) {
    const bool is_new = MoveTo(places, args.replica, /*again=*/false);
    const Clock::time_point start = Clock::now();
    absl::Status status = run(args);
    Record(start, Clock::now(), is_new);
    return status;
  };
}

std::function<absl::Status(const KernelArgs&)> Profile::MarkerFor(
    const Graph& body) {
  return [this, &places = body_places_.at(&body)](const KernelArgs& args) {
    const int64_t index = *args.in<int64_t>();
    const bool is_loop = residence_.steps[places[0]].node->is(op::kLoop);
    MoveTo(places, args.replica, /*again=*/is_loop && index > 0);
    indices_[step_] = index;
    return absl::OkStatus();
  };
}

// Steps run in their order, except that a loop goes back to its own.
bool Profile::MoveTo(const Places& places, int replica, bool again) {
  const bool is_new = std::exchange(replica_, replica) >= replica ||
                      !std::ranges::binary_search(places, step_);
  if (!is_new) return false;
  auto next = std::ranges::upper_bound(places, step_);
  if (next == places.end() || (again && next != places.begin())) --next;
  step_ = *next;
  ++run_.step_calls[step_];
  return true;
}

void Profile::Record(Clock::time_point start, Clock::time_point end,
                     bool is_new) {
  const double seconds = Seconds(end - start);
  run_.step_seconds[step_] += seconds;
  if (run_.cut_short) return;
  const int64_t part = owners_[step_] < 0 ? -1 : indices_[owners_[step_]];
  const auto continues = [&](const Stretch& last) {
    return last.kernels < kernels_per_stretch_ && last.part == part &&
           owners_[last.step] == owners_[step_] &&
           residence_.steps[last.step].device == residence_.steps[step_].device;
  };
  std::vector<Stretch>& stretches = run_.stretches;
  if (stretches.empty() || (is_new && !continues(stretches.back()))) {
    run_.cut_short = std::ssize(stretches) == 2 * kSpans;
    if (run_.cut_short) return;
    stretches.push_back({step_, 0, part, Seconds(start - started_), 0, 0});
  }
  Stretch& last = stretches.back();
  last.kernels += is_new ? 1 : 0;
  last.end = Seconds(end - started_);
  if (seconds > last.longest) {
    last.longest = seconds;
    last.step = step_;
  }
}

void Profile::StartRun() {
  run_ = {.step_seconds = std::vector<double>(owners_.size()),
          .step_calls = std::vector<int64_t>(owners_.size())};
  if (!runs_.empty()) run_.stretches.reserve(runs_.back().stretches.size());
  step_ = -1;
  started_ = Clock::now();
}

void Profile::EndRun() {
  run_.seconds = Seconds(Clock::now() - started_);
  kernels_per_stretch_ =
      1 + std::reduce(run_.step_calls.begin(), run_.step_calls.end()) / kSpans;
  if (!runs_.empty() &&
      (!std::exchange(is_warm_, true) || runs_.size() == kMostRuns)) {
    runs_.pop_front();
  }
  runs_.push_back(std::move(run_));
}

bool Profile::HasEnoughRuns() const {
  double seconds = 0;
  for (const Run& run : runs_) seconds += run.seconds;
  return runs_.size() == kMostRuns ||
         (runs_.size() >= kFewestRuns && seconds >= kEnoughSeconds);
}

int Profile::StageOf(int step) const {
  if (owners_[step] < 0) return -1;
  const Node& owner = *residence_.steps[owners_[step]].node;
  return owner.is(op::kStage) ? owner.origin().placement.period : -1;
}

std::vector<Report::Step> Profile::MedianSteps() const {
  std::vector<Report::Step> steps;
  std::vector<const Run*> runs;
  for (const Run& run : runs_) runs.push_back(&run);
  const auto median = runs.begin() + std::ssize(runs) / 2;
  for (const Residence::Step& step : residence_.steps) {
    const size_t i = steps.size();
    std::ranges::nth_element(
        runs, median, {}, [i](const Run* run) { return run->step_seconds[i]; });
    const Node& node = *step.node;
    steps.push_back({std::string(node.op()), node.origin().source,
                     DescribeTypes(node), std::string(RoleOf(node)),
                     std::max(step.device, 0), (*median)->step_calls[i],
                     (*median)->step_seconds[i]});
  }
  return steps;
}

std::vector<Report::Span> Profile::Timeline(const Run& run) const {
  std::vector<Report::Span> spans;
  for (const Stretch& stretch : run.stretches) {
    const Residence::Step& step = residence_.steps[stretch.step];
    const std::string& source = step.node->origin().source;
    std::string name(step.node->op());
    if (!source.empty()) absl::StrAppend(&name, " of ", source);
    if (stretch.kernels > 1) {
      absl::StrAppend(&name, ", and ", stretch.kernels - 1, " more");
    }
    spans.push_back({std::max(step.device, 0), std::move(name),
                     std::string(SpanKind(*step.node)), stretch.start,
                     stretch.end - stretch.start, StageOf(stretch.step),
                     stretch.part});
  }
  return spans;
}

Report Profile::MakeReport() const {
  std::vector<const Run*> runs;
  for (const Run& run : runs_) runs.push_back(&run);
  std::ranges::sort(runs, {}, &Run::seconds);
  const Run& median = *runs[runs.size() / 2];

  Report report = {.replicas = replicas_,
                   .seconds = median.seconds,
                   .steps = MedianSteps(),
                   .timeline = Timeline(median)};
  AddLiveMemory(residence_, report);
  for (const Report::Step& step : report.steps) {
    report.devices[step.device].busy_seconds += step.seconds;
  }
  report.notes.push_back(absl::StrCat("Times are the medians of ", runs.size(),
                                      " runs, after one to warm up."));
  if (residence_.devices > 1) {
    report.notes.emplace_back(
        "The devices take turns on this machine, so their work never "
        "overlaps.");
  }
  if (replicas_ > 1) {
    report.notes.push_back(
        absl::StrCat("The ", replicas_,
                     " replicas take turns on this machine. Times are of ",
                     "all of them, and memory is that of one."));
  }
  if (median.cut_short) {
    report.notes.push_back(absl::StrCat("The timeline ends after its first ",
                                        2 * kSpans, " spans."));
  }
  return report;
}

std::string Profile::Table() const {
  if (runs_.empty()) return "";
  struct Row {
    int64_t calls = 0;
    double seconds = 0;
  };
  std::map<std::string, Row> rows;
  double total = 0;
  for (const Report::Step& step : MedianSteps()) {
    if (step.calls == 0 || step.types.empty()) continue;
    Row& row = rows[absl::StrCat(step.op, " ", step.types)];
    row.calls += step.calls;
    row.seconds += step.seconds;
    total += step.seconds;
  }
  std::vector<std::pair<std::string_view, Row>> sorted(rows.begin(),
                                                       rows.end());
  std::ranges::stable_sort(
      sorted, {}, [](const auto& entry) { return -entry.second.seconds; });

  std::string table = absl::StrFormat(
      "%.3f ms in kernels per run, over %d runs\n%10s %6s %6s %10s  %s\n",
      1e3 * total, runs_.size(), "ms", "share", "calls", "us each", "node");
  for (const auto& [name, row] : sorted) {
    absl::StrAppendFormat(
        &table, "%10.3f %5.1f%% %6d %10.2f  %s\n", 1e3 * row.seconds,
        100 * row.seconds / total, row.calls,
        1e6 * row.seconds / static_cast<double>(row.calls), name);
  }
  return table;
}

}  // namespace benday::host
