// The memory and the time that a program would take on IPUs. It is arithmetic
// on shapes: nothing is run or allocated.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_ESTIMATE_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_ESTIMATE_H_

#include <string>

#include "backends/host/report.h"
#include "backends/host/residence.h"
#include "backends/ipu_sim/model/device.h"
#include "core/base/status.h"
#include "core/ir/program.h"
#include "core/plugin/registry.h"

namespace benday::ipu_sim {

// A node's own notes take precedence over the first three.
struct EstimateOptions {
  // The share of a tile that one product or convolution may plan to use.
  double memory_proportion = 0.6;

  // Whether sums of halves are kept as halves.
  bool half_partials = false;
  bool half_convolution_partials = false;

  // Tiles that do not compute, so that transfers with the host and with
  // streaming memory can overlap with those that do.
  int io_tiles = 0;
};

// A program that does not fit still gets a report, which says so.
absl::StatusOr<host::Report> Estimate(const Registry& registry,
                                      const Program& program,
                                      const host::Residence& residence,
                                      const Device& device,
                                      const EstimateOptions& options);

// For a report that does not fit: which IPU overflows, at which step, what is
// live there, and what would help.
std::string ExplainOverflow(const host::Report& report, const Program& program);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_ESTIMATE_H_
