// Which memory holds each value of a planned program, and when.

#ifndef BENDAY_BACKENDS_HOST_RESIDENCE_H_
#define BENDAY_BACKENDS_HOST_RESIDENCE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/ir/program.h"

namespace benday::host {

// Of one replica. Each region is walked once for each node that runs it.
struct Residence {
  // Memories besides the devices, which count from 0.
  static constexpr int kStreaming = -1;
  static constexpr int kHost = -2;  // All parts of a run's inputs and outputs.
  static constexpr int kEverywhere = -3;

  // Views, and values that are computed in place, share one.
  struct Buffer {
    enum class Kind : uint8_t {
      kVariable,
      kSlot,
      kConstant,
      kInput,
      kTemporary
    };

    Kind kind;
    std::string name;
    TensorType type;
    int memory;
    int first;  // The steps in which it is live.
    int last;

    bool always_live() const { return kind < Kind::kInput; }
  };

  // A node that is no view. One that runs regions is followed by their steps.
  struct Step {
    const Node* node;
    int device;
    std::vector<int> inputs;  // Positions among the buffers.
    std::vector<int> outputs;
    std::vector<int> region_ends;  // The step after the last of each region.
  };

  int devices = 1;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
};

// A parameter lives on the device of its first reader. Constants have a buffer
// on each device that reads them. Fails if a node reads a value that has not
// been copied or loaded to its device.
absl::StatusOr<Residence> FindResidence(const Program& program);

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_RESIDENCE_H_
