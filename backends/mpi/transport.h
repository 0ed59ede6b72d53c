// Messages between the ranks of an Open MPI job, and the job's start and end.

#ifndef BENDAY_BACKENDS_MPI_TRANSPORT_H_
#define BENDAY_BACKENDS_MPI_TRANSPORT_H_

#include <mpi.h>
#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace benday::mpi {

// One thread at a time may use it. An error inside MPI ends the whole job.
class Transport {
 public:
  // Call it once. The transport lasts until the process exits.
  static absl::StatusOr<Transport*> Join();

  int rank() const { return rank_; }
  int size() const { return size_; }
  int neighbours() const { return neighbours_; }

  // Messages between two ranks arrive in the order in which they were sent.
  void Send(int to, const void* data, int64_t bytes);
  void Receive(int from, void* data, int64_t bytes);

  // Waits for all of those. Fails if a rank has left without sending its part.
  absl::Status Finish();

  // Every message belongs to an exchange, which all ranks count alike.
  void BeginExchange() { ++begun_; }
  void EndExchange() { ++ended_; }

  // Any thread may say whether the program is waiting. Unless it is, Finish()
  // sleeps between its polls, so that the cores are left to the kernels.
  void set_urgent(bool urgent) { urgent_ = urgent; }

  void Abort(std::string_view reason) const;

 private:
  Transport();

  void ReadFarewells();

  // Tells the others, and returns whether they all left within `seconds`.
  bool Leave(double seconds);
  void LeaveAtExit();
  void LeaveAtFinalize();

  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int neighbours_ = 1;
  pid_t process_;

  std::vector<MPI_Request> requests_;
  std::atomic<bool> urgent_ = false;
  std::atomic<int64_t> begun_ = 0;
  std::atomic<int64_t> ended_ = 0;

  // Of the ranks that have left, the one that took part in the fewest
  // exchanges.
  int departures_ = 0;
  int first_to_leave_ = -1;
  int64_t its_exchanges_ = std::numeric_limits<int64_t>::max();
};

}  // namespace benday::mpi

#endif  // BENDAY_BACKENDS_MPI_TRANSPORT_H_
