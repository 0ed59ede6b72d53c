// What a plugin implements to let replicas span processes.

#ifndef BENDAY_CORE_PLUGIN_COMMUNICATOR_H_
#define BENDAY_CORE_PLUGIN_COMMUNICATOR_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "core/base/dtype.h"
#include "core/base/status.h"

namespace benday {

// One process's share of a collective, which works in place on each of its
// buffers. Piece r of a buffer is as in the IR, but has no padding.
struct Exchange {
  enum class Kind : uint8_t {
    kAllReduce,
    kReduceScatter,  // Leaves junk in all pieces but the rank's own.
    kAllGather,      // Fills those.
    kBroadcast,      // From rank 0.
  };
  enum class Combine : uint8_t { kAdd, kMul, kMax, kMin };

  struct Buffer {
    void* data = nullptr;
    int64_t count = 0;

    // If not 0, a hint that whole rows of this length may be zero on all ranks.
    int64_t row = 0;
  };

  Kind kind;
  DType dtype;
  absl::Span<const Buffer> buffers;
  Combine combine = Combine::kAdd;
};

// The processes of one job. All must start the same exchanges in the same
// order, and they then get the same bits. One thread at a time may call it.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // The ranks that may run on this one's cores, itself included.
  virtual int neighbours() const = 0;

  // Returns a ticket, and goes on in the background. The buffers, and the list
  // of them, must be left alone until Wait() returns.
  virtual int64_t Start(const Exchange& exchange) = 0;

  // For that exchange and all earlier ones. After an error, which means that
  // the job has lost a rank, every exchange fails.
  virtual absl::Status Wait(int64_t ticket) = 0;

  virtual absl::Status Run(const Exchange& exchange) {
    return Wait(Start(exchange));
  }

  // Ends every process of the job, for an error that it cannot recover from.
  virtual void Abort(std::string_view reason) = 0;

  // Gives all ranks the same status: the errors of any that have one, else an
  // error if they differ in `what` they have reached, such as "step 3".
  absl::Status Agree(std::string_view what,
                     const absl::Status& own = absl::OkStatus());

  // Runs `work`. If that fails on this rank alone, the others get the error
  // from their next Agree(). So nothing waits for a rank that has given up, as
  // long as each run of exchanges opens with an agreement.
  absl::Status ShareErrors(absl::FunctionRef<absl::Status()> work);

  // These two agree first.
  absl::Status Sum(std::string_view what, absl::Span<double> values);
  absl::StatusOr<std::vector<std::string>> Gather(std::string_view what,
                                                  std::string_view text);

 private:
  absl::Status Compare(std::string_view what, const absl::Status& own);
  absl::StatusOr<std::vector<std::string>> GatherTexts(std::string_view text);

  std::atomic<int64_t> agreements_ = 0;
  std::atomic<int64_t> last_failure_ = -1;  // Its number among those.
};

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_COMMUNICATOR_H_
