// The threads that help a caller with a kernel.

#ifndef BENDAY_BACKENDS_CPU_TEAM_H_
#define BENDAY_BACKENDS_CPU_TEAM_H_

#include "absl/functional/function_ref.h"

namespace benday::cpu {

inline constexpr int kMaxThreads = 1024;

// Calls `work` once for each of at most kMaxThreads parts, and returns when all
// are done. Each calling thread has helpers of its own, and a part mostly goes
// to the same one. But the caller does any part that no helper has begun, so a
// helper that is late, or that could not be started, holds up nothing. Parts
// must therefore never wait for one another.
void RunOnTeam(int parts, absl::FunctionRef<void(int part)> work);

// Likewise, but each part may use RunOnTeam(), with helpers of its own.
void RunCrews(int crews, absl::FunctionRef<void(int crew)> work);

// Whether this thread is within a call of RunOnTeam(), where another uses no
// helpers.
bool IsOnTeam();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_TEAM_H_
