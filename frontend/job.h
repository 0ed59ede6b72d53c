// The processes that mpirun started together.

#ifndef BENDAY_FRONTEND_JOB_H_
#define BENDAY_FRONTEND_JOB_H_

#include <memory>

#include "core/base/status.h"
#include "core/plugin/communicator.h"
#include "core/plugin/registry.h"

namespace benday {

// Loads Open MPI and the plugin "mpi", unless that is registered already. All
// ranks must call it. A process that mpirun did not start is a job of one.
absl::StatusOr<std::shared_ptr<Communicator>> JoinMpiJob(Registry& registry);

}  // namespace benday

#endif  // BENDAY_FRONTEND_JOB_H_
