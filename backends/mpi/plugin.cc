// The communicator "mpi", for jobs that Open MPI's mpirun starts.

#include "core/plugin/plugin.h"

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>

#include "backends/mpi/collectives.h"
#include "backends/mpi/transport.h"
#include "core/base/fork.h"
#include "core/plugin/communicator.h"

namespace benday::mpi {
namespace {

// Performs the exchanges of the process in turn: on a thread of its own while
// the program computes, and on the program's when that has to wait anyway.
class Queue {
 public:
  explicit Queue(Transport& transport)
      : transport_(transport), collectives_(transport) {
    std::thread([this] { Serve(); }).detach();
  }

  const Transport& transport() const { return transport_; }

  int64_t Add(const Exchange& exchange) {
    if (IsForked()) return 0;
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(exchange);
    return added_++;
  }

  void Wake() {
    if (!IsForked()) has_work_.notify_one();
  }

  absl::Status Wait(int64_t ticket) {
    if (IsForked()) {
      return absl::FailedPreconditionError(
          "this process was forked from a rank of a job, and is none itself");
    }
    std::unique_lock lock(mutex_);
    transport_.set_urgent(true);
    while (done_ <= ticket) {
      if (busy_) {
        finished_one_.wait(lock);
      } else {
        PerformNext(lock);
      }
    }
    transport_.set_urgent(false);
    if (!waiting_.empty()) Wake();
    return status_;
  }

 private:
  // The thread and the connections are then the parent's.
  bool IsForked() const { return ForkCount() != forks_; }

  void Serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_work_.wait(lock, [this] { return !busy_ && !waiting_.empty(); });
      PerformNext(lock);
    }
  }

  void PerformNext(std::unique_lock<std::mutex>& lock) {
    const Exchange exchange = waiting_.front();
    waiting_.pop_front();
    if (status_.ok()) {
      busy_ = true;
      lock.unlock();
      const absl::Status status = collectives_.Perform(exchange);
      lock.lock();
      busy_ = false;
      status_ = status;
    }
    ++done_;
    finished_one_.notify_all();
  }

  Transport& transport_;
  Collectives collectives_;
  int64_t forks_ = ForkCount();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable finished_one_;
  std::deque<Exchange> waiting_;
  int64_t added_ = 0;
  int64_t done_ = 0;
  bool busy_ = false;
  absl::Status status_;
};

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(Queue& queue) : queue_(queue) {}

  int rank() const override { return queue_.transport().rank(); }
  int size() const override { return queue_.transport().size(); }
  int neighbours() const override { return queue_.transport().neighbours(); }

  int64_t Start(const Exchange& exchange) override {
    const int64_t ticket = queue_.Add(exchange);
    queue_.Wake();
    return ticket;
  }
  absl::Status Wait(int64_t ticket) override { return queue_.Wait(ticket); }
  absl::Status Run(const Exchange& exchange) override {
    return queue_.Wait(queue_.Add(exchange));
  }

  void Abort(std::string_view reason) override {
    queue_.transport().Abort(reason);
  }

 private:
  Queue& queue_;
};

absl::StatusOr<Queue*> Join() {
  ABSL_ASSIGN_OR_RETURN(Transport * transport, Transport::Join());
  return new Queue(*transport);
}

// A process can join only once, so all its communicators share one queue.
absl::StatusOr<std::unique_ptr<Communicator>> Create() {
  static const auto* const kQueue = new absl::StatusOr<Queue*>(Join());
  ABSL_ASSIGN_OR_RETURN(Queue * queue, *kQueue);
  return std::make_unique<MpiCommunicator>(*queue);
}

}  // namespace
}  // namespace benday::mpi

BENDAY_PLUGIN(registry) {
  registry.AddCommunicator({"mpi", benday::mpi::Create});
}
