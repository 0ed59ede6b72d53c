// Lets the caller of long work stop it, as Ctrl-C does.

#ifndef BENDAY_CORE_BASE_INTERRUPTION_H_
#define BENDAY_CORE_BASE_INTERRUPTION_H_

#include <functional>

#include "core/base/status.h"

namespace benday {

// While it lives, long work on this thread calls `check` wherever it could stop
// without having changed a variable, and ends with any error that it returns.
// That may be every few microseconds, so `check` must mostly be quick.
class InterruptionScope {
 public:
  explicit InterruptionScope(std::function<absl::Status()> check);
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;
  ~InterruptionScope();

 private:
  std::function<absl::Status()> check_;
  const std::function<absl::Status()>* outer_;
};

// Asks the thread's innermost scope, if it has one.
absl::Status CheckInterruption();

// Whether this thread is in a scope's check, and so in the middle of other
// work.
bool IsInInterruption();

}  // namespace benday

#endif  // BENDAY_CORE_BASE_INTERRUPTION_H_
