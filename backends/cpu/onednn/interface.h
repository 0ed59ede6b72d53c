// All that the backend asks of oneDNN, which is in a library of its own.

#ifndef BENDAY_BACKENDS_CPU_ONEDNN_INTERFACE_H_
#define BENDAY_BACKENDS_CPU_ONEDNN_INTERFACE_H_

#include "backends/cpu/team.h"
#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::cpu {

// The backend's threads, which it lends to the library.
struct LentTeam {
  decltype(&RunOnTeam) run;
  decltype(&IsOnTeam) is_on;
};

struct OneDnnRoutines {
  using Prepare = absl::StatusOr<Kernel> (*)(const Node&, const KernelContext&);

  // Whether the processor has AMX, and the kernel lets the process use it.
  bool (*has_matrix_units)();

  // See matmul.h and convolution.h.
  bool (*has_matmul)(const Node& node);
  Prepare prepare_matmul;
  bool (*has_convolution)(const Node& node);
  Prepare prepare_convolution;
};

// The library's one export.
extern "C" __attribute__((visibility("default"))) const OneDnnRoutines*
BendayOneDnnRoutines(LentTeam team);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_ONEDNN_INTERFACE_H_
