// Opens oneDNN when it is first needed. Many models never need it, and merely
// loading it takes 8 MB.

#ifndef BENDAY_BACKENDS_CPU_ONEDNN_LOADER_H_
#define BENDAY_BACKENDS_CPU_ONEDNN_LOADER_H_

#include "backends/cpu/onednn/interface.h"

namespace benday::cpu {

// If it cannot be loaded, preparing any of its kernels fails with the cause.
const OneDnnRoutines& OneDnn();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_ONEDNN_LOADER_H_
