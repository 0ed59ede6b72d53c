// The processes that mpirun started together.

#ifndef BENDAY_FRONTEND_JOB_H_
#define BENDAY_FRONTEND_JOB_H_

#include <memory>

#include "core/base/status.h"
#include "core/plugin/communicator.h"
#include "core/plugin/registry.h"

namespace benday {

// How many processes some launcher started together with this one, itself
// included, as far as the environment tells. Loads nothing.
int LaunchedProcesses();

// Loads Open MPI and the plugin "mpi", unless that is registered already. All
// ranks must call it. A process that no launcher started is a job of one.
// Fails under a launcher whose processes Open MPI cannot join.
absl::StatusOr<std::shared_ptr<Communicator>> JoinMpiJob(Registry& registry);

}  // namespace benday

#endif  // BENDAY_FRONTEND_JOB_H_
