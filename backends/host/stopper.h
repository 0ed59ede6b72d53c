// Stops a run when its caller is interrupted.

#ifndef BENDAY_BACKENDS_HOST_STOPPER_H_
#define BENDAY_BACKENDS_HOST_STOPPER_H_

#include <cstdint>

#include "backends/host/ranks.h"
#include "core/base/interruption.h"
#include "core/base/status.h"

namespace benday::host {

// For one run. A rank cannot leave by itself, since the others would wait for
// its exchanges. It hurries on to the agreement, where they all stop.
class Stopper {
 public:
  explicit Stopper(Ranks* ranks) : ranks_(ranks) {}  // Which may be null.

  // Before work on this many bytes. Most calls only count.
  absl::Status Pass(int64_t bytes) {
    constexpr int64_t kBytesForACall = 1 << 10;
    constexpr int64_t kBytesBetweenChecks = 1 << 20;
    bytes_ += bytes + kBytesForACall;
    return bytes_ < kBytesBetweenChecks ? absl::OkStatus() : Check();
  }

  // Whether results no longer matter.
  bool hurries() const { return hurries_; }

 private:
  absl::Status Check() {
    bytes_ = 0;
    if (hurries_) return absl::OkStatus();
    absl::Status status = CheckInterruption();
    if (status.ok() || ranks_ == nullptr) return status;
    ranks_->FailAtAgreement(status);
    hurries_ = true;
    return absl::OkStatus();
  }

  Ranks* ranks_;
  int64_t bytes_ = 0;
  bool hurries_ = false;
};

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_STOPPER_H_
