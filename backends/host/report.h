// Where the time and the memory of one run go, measured or estimated. As JSON,
// with these names as its keys, it is what Executable::Report() returns.

#ifndef BENDAY_BACKENDS_HOST_REPORT_H_
#define BENDAY_BACKENDS_HOST_REPORT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace benday::host {

struct Report {
  // A node, once for each place that it has in the program.
  struct Step {
    std::string op;
    std::string source;  // The model's node.
    std::string types;   // Such as "f32[2,3] f32[3] -> f32[2,3]".
    std::string role;    // One of kRoleNames.
    int device = 0;
    int64_t calls = 0;   // In one run, on one replica.
    double seconds = 0;  // Of all those calls.
  };

  struct Tensor {
    std::string name;
    std::string type;
    int64_t bytes = 0;
    bool always_live = false;
  };

  struct Device {
    std::string name;
    int64_t always_live_bytes = 0;
    int64_t peak_bytes = 0;
    int peak_step = 0;
    std::vector<int64_t> live_bytes;   // For each of `steps`.
    std::vector<Tensor> live_at_peak;  // The largest first.
    std::vector<int64_t> tile_bytes;   // The peak of each tile, if it has any.
    double busy_seconds = 0;
  };

  // On the timeline of a device. A gap between spans is idle time.
  struct Span {
    int device = 0;
    std::string name;

    // One of kRoleNames, or "link", "collective", "streaming" or "host".
    std::string kind;
    double start = 0;  // In seconds.
    double seconds = 0;
    int stage = -1;
    int64_t part = -1;
  };

  // For a device with tiles.
  struct Tiled {
    bool overflows() const { return fullest_tile_bytes > tile_capacity_bytes; }

    bool fits = true;     // With room for the estimate's error.
    std::string verdict;  // "fits", "too close to tell" or "does not fit".
    int64_t tile_capacity_bytes = 0;
    int64_t fullest_tile_bytes = 0;
    int64_t cycles = 0;  // Host transfers apart.
    int64_t host_cycles = 0;
    double clock_hertz = 0;
  };

  std::string device;
  bool estimated = false;
  int replicas = 1;
  double seconds = 0;
  int64_t streaming_bytes = 0;

  // Time in the loop over the parts that devices spend in a stage, as a share.
  std::optional<double> pipeline_utilisation;
  std::optional<Tiled> tiled;  // Its keys are at the top level.

  std::vector<Step> steps;
  std::vector<Device> devices;  // Of one replica.
  std::vector<Span> timeline;
  std::vector<std::string> notes;  // Warnings and advice, as sentences.
};

std::string ToJson(const Report& report);

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_REPORT_H_
