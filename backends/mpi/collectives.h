// Carries out exchanges. Each element has an owner, which collects its terms
// and sends out the result. That moves as few bytes as a ring does. Unlike
// MPI's own collectives it takes many buffers at once without packing them,
// sums halves, and adds in the order of the ranks whatever the sizes are.

#ifndef BENDAY_BACKENDS_MPI_COLLECTIVES_H_
#define BENDAY_BACKENDS_MPI_COLLECTIVES_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/mpi/transport.h"
#include "core/base/status.h"
#include "core/plugin/communicator.h"

namespace benday::mpi {

class Collectives {
 public:
  explicit Collectives(Transport& transport);

  absl::Status Perform(const Exchange& exchange);

 private:
  struct Run {
    std::byte* data;
    int64_t bytes;
  };

  // What one rank owns, and the part of that which this round moves.
  struct Share {
    std::vector<Run> runs;
    size_t next = 0;
    std::vector<Run> round;
  };

  absl::Status SumUsedRows(const Exchange& exchange);
  absl::Status Move(const Exchange& exchange);

  void Divide(const Exchange& exchange);
  bool NextRound();
  absl::Status Collect(const Exchange& exchange);
  absl::Status Spread();

  Transport& transport_;
  int64_t round_bytes_;  // Of each share.

  // Kept, so that exchanges stop allocating.
  std::vector<Share> shares_;
  std::vector<std::byte> inbox_;  // A round from each rank.
  std::vector<const void*> terms_;
  std::vector<uint8_t> used_;  // By row.
  std::vector<Exchange::Buffer> packed_;
  std::vector<Exchange::Buffer> whole_;
};

}  // namespace benday::mpi

#endif  // BENDAY_BACKENDS_MPI_COLLECTIVES_H_
