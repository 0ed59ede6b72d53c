// Each IPU runs its steps in the program's order, and waits only for values
// that others produce. All meet at the ends of a loop's body, so the body is
// scheduled once, however often it runs.

#include "backends/ipu_sim/model/timeline.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/vocabulary.h"

namespace benday::ipu_sim {
namespace {

using host::Residence;
using Span = host::Report::Span;
using Kind = StepCost::Kind;

constexpr int64_t kMaxSpans = 3000;  // For one loop, or outside all.

// A run of steps, in time from its own start.
struct Block {
  explicit Block(int devices) : busy(devices) {}

  double cycles = 0;
  std::vector<double> busy;
  std::vector<Span> spans;
};

std::string KindOfSpan(const StepCost& cost) {
  if (cost.kind == Kind::kLink) return "link";
  if (cost.kind == Kind::kCollective) return "collective";
  if (cost.kind == Kind::kStreaming) return "streaming";
  return std::string(cost.role);
}

std::string LongestKind(const std::vector<Span>& spans, int device) {
  std::map<std::string, double> times = {{std::string(kRoleNames[0]), 0}};
  for (const Span& span : spans) {
    if (span.device == device) times[span.kind] += span.seconds;
  }
  return std::ranges::max_element(
             times, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

// One span for a stage, or two for the one in which the forward pass turns.
std::vector<Span> StageSpans(const Block& work, int device, int stage) {
  const std::string name = absl::StrCat("stage ", stage);
  const auto forward = std::string(kRoleNames[0]);
  const auto backward =
      std::string(kRoleNames[static_cast<int>(Role::kBackward)]);
  const auto turn = std::ranges::find(work.spans, backward, &Span::kind);
  // A backward stage may start by preparing a weight, which is a forward node.
  if (turn == work.spans.end() || turn->start < work.cycles / 10 ||
      LongestKind({work.spans.begin(), turn}, device) != forward) {
    return {
        {device, name, LongestKind(work.spans, device), 0, work.cycles, stage}};
  }
  return {
      {device, name, forward, 0, turn->start, stage},
      {device, name, backward, turn->start, work.cycles - turn->start, stage}};
}

class Scheduler {
 public:
  Scheduler(const Residence& residence, const std::vector<StepCost>& costs,
            bool overlap_streaming)
      : residence_(residence),
        steps_(residence.steps),
        costs_(costs),
        devices_(residence.devices),
        overlap_streaming_(overlap_streaming) {}

  Timeline Run() && {
    timeline_.calls.resize(steps_.size());
    Block block = Sequence(0, static_cast<int>(steps_.size()), 1);
    timeline_.cycles = block.cycles;
    timeline_.busy = std::move(block.busy);
    timeline_.spans = std::move(block.spans);
    return std::move(timeline_);
  }

 private:
  // A block in the making.
  struct Progress {
    explicit Progress(int devices)
        : block(devices), tiles_free(devices), io_free(devices) {}

    Block block;
    std::vector<double> tiles_free;
    std::vector<double> io_free;
    std::map<int, double> ready;  // By buffer.
    std::vector<Span> spans;      // Of single steps.
  };

  // Of a pipeline: what runs in the cycles from `first` to before `end`.
  struct Stage {
    int64_t first;
    int64_t end;
    int device;
    Block block;
  };

  int After(int step) const {
    const std::vector<int>& ends = steps_[step].region_ends;
    return ends.empty() ? step + 1 : ends.back();
  }

  int64_t Count(int step) const {
    return steps_[step].node->attrs().GetInt("count");
  }

  Block Sequence(int begin, int end, int64_t calls) {
    Progress progress(devices_);
    Advance(progress, begin, end, calls);
    return Finish(std::move(progress));
  }

  Block Finish(Progress progress) {
    Abridge(progress.spans, progress.block.cycles);
    std::ranges::move(progress.spans, std::back_inserter(progress.block.spans));
    return std::move(progress.block);
  }

  void Advance(Progress& progress, int begin, int end, int64_t calls) {
    for (int i = begin; i < end; i = After(i)) {
      const Residence::Step& step = steps_[i];
      timeline_.calls[i] = calls;
      if (step.region_ends.empty()) {
        Place(progress, i);
      } else if (step.node->is(op::kLoop)) {
        Append(progress, IsPipeline(i) ? Pipeline(i, calls) : Loop(i, calls));
      } else if (step.node->is(op::kBranch)) {
        Append(progress, SlowerBranch(i, calls));
      } else {
        Advance(progress, i + 1, After(i), calls);
        for (const int output : step.outputs) {
          double& ready = progress.ready[output];
          ready = std::max(ready, progress.tiles_free[step.device]);
        }
      }
    }
  }

  void Place(Progress& progress, int position) const {
    const Residence::Step& step = steps_[position];
    const StepCost& cost = costs_[position];
    if (cost.kind == Kind::kHost) return;
    const bool overlaps = overlap_streaming_ && cost.kind == Kind::kStreaming;
    double start = progress.tiles_free[step.device];
    if (overlaps) start = std::max(start, progress.io_free[step.device]);
    for (const int input : step.inputs) {
      start = std::max(start, progress.ready[input]);
    }
    const double end = start + cost.cycles;
    (overlaps ? progress.io_free : progress.tiles_free)[step.device] = end;
    for (const int output : step.outputs) {
      if (residence_.buffers[output].memory == Residence::kEverywhere) continue;
      progress.ready[output] = end;
    }
    progress.block.cycles = std::max(progress.block.cycles, end);
    if (!overlaps) progress.block.busy[step.device] += cost.cycles;
    if (cost.cycles == 0) return;
    progress.spans.push_back({step.device, std::string(step.node->op()),
                              KindOfSpan(cost), start, cost.cycles});
  }

  // After all that has been started.
  void Append(Progress& progress, const Block& next) const {
    Append(progress.block, next);
    std::ranges::fill(progress.tiles_free, progress.block.cycles);
  }

  void Append(Block& block, const Block& next, int64_t part = -1) const {
    for (Span span : next.spans) {
      span.start += block.cycles;
      if (span.part < 0) span.part = part;
      block.spans.push_back(std::move(span));
    }
    for (int i = 0; i < devices_; ++i) block.busy[i] += next.busy[i];
    block.cycles += next.cycles;
  }

  // Many runs of `body`, as one span for each IPU that takes part.
  Block Summary(const Block& body, int64_t runs, std::string_view what) {
    timeline_.abridged = true;
    Block block(devices_);
    block.cycles = body.cycles * runs;
    for (int i = 0; i < devices_; ++i) {
      block.busy[i] = body.busy[i] * runs;
      if (block.busy[i] == 0) continue;
      block.spans.push_back({i, absl::StrCat(runs, " more ", what),
                             LongestKind(body.spans, i), 0, block.cycles});
    }
    return block;
  }

  // Joins the neighbouring spans that are too short to see.
  void Abridge(std::vector<Span>& spans, double cycles) {
    if (std::ssize(spans) <= kMaxSpans) return;
    timeline_.abridged = true;
    const double visible = cycles * devices_ / kMaxSpans;
    std::vector<Span> joined;
    std::vector<std::vector<Span>> runs(devices_);
    const auto flush = [&](std::vector<Span>& run) {
      if (run.empty()) return;
      Span span = run[0];
      if (run.size() > 1) span.name = absl::StrCat(run.size(), " ops");
      span.kind = LongestKind(run, span.device);
      span.seconds = run.back().start + run.back().seconds - span.start;
      joined.push_back(std::move(span));
      run.clear();
    };
    for (Span& span : spans) {
      std::vector<Span>& run = runs[span.device];
      const double end = span.start + span.seconds;
      if (!run.empty() && end - run[0].start > visible) flush(run);
      run.push_back(std::move(span));
    }
    for (std::vector<Span>& run : runs) flush(run);
    spans = std::move(joined);
  }

  Block Loop(int loop, int64_t calls) {
    const int64_t count = Count(loop);
    const Block body = Sequence(loop + 1, After(loop), calls * count);
    const int64_t room = kMaxSpans / std::max<int64_t>(body.spans.size(), 1);
    const int64_t shown = std::min(count, std::max<int64_t>(room, 1));
    Block block(devices_);
    for (int64_t part = 0; part < shown; ++part) Append(block, body, part);
    if (shown < count) Append(block, Summary(body, count - shown, "runs"));
    return block;
  }

  Block SlowerBranch(int branch, int64_t calls) {
    const int middle = steps_[branch].region_ends[0];
    Block first = Sequence(branch + 1, middle, calls);
    Block second = Sequence(middle, After(branch), calls);
    const bool is_first = first.cycles >= second.cycles;
    const auto begin = timeline_.calls.begin();
    std::fill(begin + (is_first ? middle : branch + 1),
              begin + (is_first ? After(branch) : middle), 0);
    return is_first ? std::move(first) : std::move(second);
  }

  bool IsPipeline(int loop) const {
    for (int i = loop + 1; i < After(loop); i = After(i)) {
      if (steps_[i].node->is(op::kStage)) return true;
    }
    return false;
  }

  // What ends each cycle of a pipeline. An IPU sends one value at a time, and
  // receives one.
  Block Handover(int loop, int64_t calls) {
    Block block(devices_);
    std::vector<double> sending(devices_);
    for (int i = loop + 1; i < After(loop); i = After(i)) {
      const Residence::Step& step = steps_[i];
      if (step.node->is(op::kStage)) continue;
      const Block part = Sequence(i, After(i), calls);
      for (int d = 0; d < devices_; ++d) block.busy[d] += part.busy[d];
      if (costs_[i].kind != Kind::kLink) continue;
      sending[residence_.buffers[step.inputs[0]].memory] += part.cycles;
    }
    for (int d = 0; d < devices_; ++d) {
      block.busy[d] = std::max(block.busy[d], sending[d]);
      block.cycles = std::max(block.cycles, block.busy[d]);
      if (block.busy[d] == 0) continue;
      block.spans.push_back({d, "copies", "link", 0, block.busy[d]});
    }
    return block;
  }

  // The stages that are active in a cycle. Those of one IPU take turns.
  Block Work(const std::vector<Stage>& stages, int64_t cycle) const {
    Block block(devices_);
    for (const auto& [first, end, device, work] : stages) {
      if (cycle < first || cycle >= end) continue;
      for (Span span : work.spans) {
        span.start += block.busy[device];
        span.part = cycle - first;
        block.spans.push_back(std::move(span));
      }
      block.busy[device] += work.cycles;
    }
    block.cycles = std::ranges::max(block.busy);
    return block;
  }

  std::vector<Stage> Stages(int loop, int64_t calls) {
    std::vector<Stage> stages;
    const bool abridged = timeline_.abridged;
    for (int i = loop + 1; i < After(loop); i = After(i)) {
      const Residence::Step& step = steps_[i];
      if (!step.node->is(op::kStage)) continue;
      const int first = std::max(step.node->origin().placement.period, 0);
      timeline_.calls[i] = calls * Count(i);
      Block work = Sequence(i + 1, After(i), timeline_.calls[i]);
      work.spans = StageSpans(work, step.device, first);
      stages.push_back({first, first + Count(i), step.device, std::move(work)});
    }
    timeline_.abridged = abridged;
    return stages;
  }

  Block Pipeline(int loop, int64_t calls) {
    const int64_t count = Count(loop);
    const std::vector<Stage> stages = Stages(loop, calls);
    const Block handover = Handover(loop, calls * count);

    // All stages are active from `filled` to before `drains`.
    int64_t filled = 0;
    int64_t drains = count;
    double in_stages = 0;
    std::vector<bool> used(devices_);
    for (const Stage& stage : stages) {
      filled = std::max(filled, stage.first);
      drains = std::min(drains, stage.end);
      in_stages += stage.block.cycles * (stage.end - stage.first);
      used[stage.device] = true;
    }
    const int64_t shown = kMaxSpans / (std::ssize(stages) + devices_);
    const int64_t skip_from = std::max(filled, shown / 2);
    const int64_t skip_to = std::min(drains, count - (shown / 2));

    Block block(devices_);
    for (int64_t cycle = 0; cycle < count; ++cycle) {
      Block turn = Work(stages, cycle);
      Append(turn, handover);
      if (cycle == skip_from && skip_to > skip_from) {
        turn = Summary(turn, skip_to - skip_from, "cycles");
        cycle = skip_to - 1;
      }
      Append(block, turn);
    }
    if (block.cycles > 0) {
      timeline_.pipeline_utilisation =
          in_stages / (block.cycles * std::ranges::count(used, true));
    }
    return block;
  }

  const Residence& residence_;
  const std::vector<Residence::Step>& steps_;
  const std::vector<StepCost>& costs_;
  int devices_;
  bool overlap_streaming_;
  Timeline timeline_;
};

}  // namespace

Timeline Schedule(const Residence& residence,
                  const std::vector<StepCost>& costs, bool overlap_streaming) {
  return Scheduler(residence, costs, overlap_streaming).Run();
}

}  // namespace benday::ipu_sim
