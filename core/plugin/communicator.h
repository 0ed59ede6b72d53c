// What a plugin implements to let replicas span processes.

#ifndef BENDAY_CORE_PLUGIN_COMMUNICATOR_H_
#define BENDAY_CORE_PLUGIN_COMMUNICATOR_H_

#include <cstdint>
#include <string_view>

#include "core/base/dtype.h"
#include "core/base/status.h"

namespace benday {

// One process's share of a collective. Piece r belongs to rank r, and a whole
// is the pieces end to end.
struct Exchange {
  enum class Kind : uint8_t {
    kAllReduce,      // From `count` elements to as many, perhaps in place.
    kReduceScatter,  // From a whole to a piece of `count` elements.
    kAllGather,      // From a piece of `count` elements to a whole.
    kBroadcast,      // The `count` elements of rank 0's output to all others.
  };
  enum class Combine : uint8_t { kAdd, kMul, kMax, kMin };

  Kind kind;
  DType dtype;
  int64_t count = 0;
  const void* input = nullptr;
  void* output = nullptr;
  Combine combine = Combine::kAdd;
};

// The processes of one job. All must start the same exchanges in the same
// order. One thread at a time may call it.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual int local_size() const = 0;  // The ranks on this machine.

  // Returns a ticket. The memory must be left alone until Wait() returns.
  virtual absl::StatusOr<int64_t> Start(const Exchange& exchange) = 0;
  virtual absl::Status Wait(int64_t ticket) = 0;

  // Ends every process of the job, for an error that the others cannot know of.
  virtual void Abort(std::string_view reason) = 0;
};

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_COMMUNICATOR_H_
