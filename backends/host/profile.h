// Times the kernels of one executable.

#ifndef BENDAY_BACKENDS_HOST_PROFILE_H_
#define BENDAY_BACKENDS_HOST_PROFILE_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "backends/host/report.h"
#include "backends/host/residence.h"
#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/ir/program.h"
#include "core/plugin/backend.h"

namespace benday::host {

// Keeps the last few runs. The first is dropped if more follow, because it pays
// for page faults and generated code. It must outlive the kernels that it
// makes or changes.
class Profile {
 public:
  // Whether the environment variable BENDAY_PROFILE is 1.
  static bool IsRequested();

  Profile(const Program& program, Residence residence);

  // Makes `kernel` record its time here.
  void Instrument(const Node& node, Kernel& kernel);

  // A kernel to run first in the body of a loop or stage, on its index.
  std::function<absl::Status(const KernelArgs&)> MarkerFor(const Graph& body);

  // Call around each run. One that failed is not ended.
  void StartRun();
  void EndRun();

  bool HasEnoughRuns() const;

  // Times are medians, and the timeline is that of the median run. Needs a run.
  Report MakeReport() const;

  // The time of kernels that have the same op and types, longest first. Empty
  // if nothing has run.
  std::string Table() const;

 private:
  using Clock = std::chrono::steady_clock;

  // The steps at which a node stands: several, if its region is shared.
  using Places = std::vector<int>;

  // Consecutive kernels that belong together on the timeline.
  struct Stretch {
    int step;  // Of the longest.
    int64_t kernels;
    int64_t part;
    double start;
    double end;
    double longest;
  };

  struct Run {
    double seconds = 0;
    std::vector<double> step_seconds;
    std::vector<int64_t> step_calls;
    std::vector<Stretch> stretches;
    bool cut_short = false;
  };

  // Moves `step_` to one of `places`. False if a further replica repeats it.
  bool MoveTo(const Places& places, int replica, bool again);
  void Record(Clock::time_point start, Clock::time_point end, bool is_new);
  int StageOf(int step) const;
  std::vector<Report::Step> MedianSteps() const;
  std::vector<Report::Span> Timeline(const Run& run) const;

  const int replicas_;
  const Residence residence_;
  std::map<const Node*, Places> node_places_;
  std::map<const Graph*, Places> body_places_;

  // By step: the stage or loop whose index is its part, or -1; and that index.
  std::vector<int> owners_;
  std::vector<int64_t> indices_;

  std::deque<Run> runs_;
  bool is_warm_ = false;
  int64_t kernels_per_stretch_ = 1;

  // Of the run in progress.
  Run run_;
  Clock::time_point started_;
  int step_ = -1;
  int replica_ = 0;
};

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_PROFILE_H_
