#include "core/base/interruption.h"

#include <functional>
#include <utility>

namespace benday {
namespace {

thread_local const std::function<absl::Status()>* innermost = nullptr;
thread_local int open_checks = 0;

}  // namespace

InterruptionScope::InterruptionScope(std::function<absl::Status()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, &check_)) {}

InterruptionScope::~InterruptionScope() { innermost = outer_; }

absl::Status CheckInterruption() {
  if (innermost == nullptr) return absl::OkStatus();
  ++open_checks;
  absl::Status status = (*innermost)();
  --open_checks;
  return status;
}

bool IsInInterruption() { return open_checks > 0; }

}  // namespace benday
