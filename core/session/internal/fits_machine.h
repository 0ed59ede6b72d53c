// Refuses a run that the machine has no memory for.

#ifndef BENDAY_CORE_SESSION_INTERNAL_FITS_MACHINE_H_
#define BENDAY_CORE_SESSION_INTERNAL_FITS_MACHINE_H_

#include "core/base/status.h"
#include "core/ir/program.h"
#include "core/session/session.h"

namespace benday {

// The outputs count too, although they are the caller's and so not in `plan`.
absl::Status CheckFitsMachine(const MemoryPlan& plan, const Program& program);

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_FITS_MACHINE_H_
