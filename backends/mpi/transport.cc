#include "backends/mpi/transport.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"

namespace benday::mpi {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kDataTag = 1;
constexpr int kFarewellTag = 2;
constexpr double kForever = std::numeric_limits<double>::infinity();

int CountNeighbours(MPI_Comm world) {
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  int count = 1;
  MPI_Comm_size(machine, &count);
  cpu_set_t own;
  CPU_ZERO(&own);
  const bool known = sched_getaffinity(0, sizeof(own), &own) == 0;
  std::vector<cpu_set_t> all(count);
  MPI_Allgather(&own, sizeof(own), MPI_BYTE, all.data(), sizeof(own), MPI_BYTE,
                machine);
  MPI_Comm_free(&machine);
  if (!known) return count;
  return static_cast<int>(std::ranges::count_if(all, [&](cpu_set_t cores) {
    CPU_AND(&cores, &cores, &own);
    return CPU_COUNT(&cores) > 0;
  }));
}

// Ranks on one machine need no network. Where that machine has none that works,
// Open MPI would warn of it from every rank.
int Initialize() {
  constexpr char kTransports[] = "OMPI_MCA_btl";
  const char* all = std::getenv("OMPI_COMM_WORLD_SIZE");
  const char* here = std::getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  const bool skips_network = all != nullptr && here != nullptr &&
                             std::string_view(all) == here &&
                             std::getenv(kTransports) == nullptr;
  if (skips_network) setenv(kTransports, "^tcp", /*replace=*/0);
  int level = MPI_THREAD_SINGLE;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
  if (skips_network) unsetenv(kTransports);
  return level;
}

// Under another MPI's launcher, each process would take itself for rank 0.
absl::Status CheckLauncher(int size) {
  const char* text = std::getenv("PMI_SIZE");
  if (int started = 1; size == 1 && text != nullptr &&
                       absl::SimpleAtoi(text, &started) && started > 1) {
    return Unsupported("the ", started, " processes cannot find each other; ",
                       "start them with Open MPI's mpirun");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Transport*> Transport::Join() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized != 0) return Invalid("this process has already finalized MPI");
  int initialized = 0;
  MPI_Initialized(&initialized);
  int level = MPI_THREAD_SINGLE;
  if (initialized != 0) {
    MPI_Query_thread(&level);
  } else {
    level = Initialize();
  }
  if (level < MPI_THREAD_SERIALIZED) {
    return Unsupported("MPI was initialized for one thread, and exchanges ",
                       "need MPI_THREAD_SERIALIZED");
  }
  auto* transport = new Transport();
  if (initialized != 0) {
    transport->LeaveAtFinalize();
  } else {
    transport->LeaveAtExit();
  }
  ABSL_RETURN_IF_ERROR(CheckLauncher(transport->size()));
  return transport;
}

Transport::Transport() : process_(getpid()) {
  MPI_Comm_dup(MPI_COMM_WORLD, &world_);
  MPI_Comm_set_errhandler(world_, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(world_, &rank_);
  MPI_Comm_size(world_, &size_);
  neighbours_ = CountNeighbours(world_);
}

void Transport::Send(int to, const void* data, int64_t bytes) {
  MPI_Isend(data, static_cast<int>(bytes), MPI_BYTE, to, kDataTag, world_,
            &requests_.emplace_back());
}

void Transport::Receive(int from, void* data, int64_t bytes) {
  MPI_Irecv(data, static_cast<int>(bytes), MPI_BYTE, from, kDataTag, world_,
            &requests_.emplace_back());
}

// Open MPI moves data only while it is called, and its own waits never sleep.
absl::Status Transport::Finish() {
  constexpr auto kNap = std::chrono::microseconds(100);
  constexpr auto kLong = std::chrono::milliseconds(20);
  constexpr int kPollsPerNap = 4;
  const Clock::time_point start = Clock::now();
  for (int64_t poll = 1;; ++poll) {
    int done = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done,
                MPI_STATUSES_IGNORE);
    if (done != 0) break;
    if (poll % kPollsPerNap != 0) continue;
    const bool is_long = Clock::now() - start > kLong;
    if (is_long) ReadFarewells();
    if (its_exchanges_ < begun_) {
      return absl::UnavailableError(absl::StrCat(
          "rank ", first_to_leave_, " has exited, so the job cannot go on"));
    }
    if (urgent_ && !is_long) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }
  requests_.clear();
  return absl::OkStatus();
}

void Transport::ReadFarewells() {
  while (true) {
    int found = 0;
    MPI_Status message;
    MPI_Iprobe(MPI_ANY_SOURCE, kFarewellTag, world_, &found, &message);
    if (found == 0) return;
    int64_t exchanges = 0;
    MPI_Recv(&exchanges, 1, MPI_INT64_T, message.MPI_SOURCE, kFarewellTag,
             world_, MPI_STATUS_IGNORE);
    ++departures_;
    if (exchanges < its_exchanges_) {
      its_exchanges_ = exchanges;
      first_to_leave_ = message.MPI_SOURCE;
    }
  }
}

bool Transport::Leave(double seconds) {
  // The messages of an exchange that never ended point to freed memory.
  if (begun_ != ended_) return false;
  static int64_t exchanges = 0;  // The sends may outlast this call.
  exchanges = ended_;
  for (int other = 0; other < size_; ++other) {
    if (other == rank_) continue;
    MPI_Isend(&exchanges, 1, MPI_INT64_T, other, kFarewellTag, world_,
              &requests_.emplace_back());
  }
  const Clock::time_point start = Clock::now();
  while (std::chrono::duration<double>(Clock::now() - start).count() <
         seconds) {
    ReadFarewells();
    int sent = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &sent,
                MPI_STATUSES_IGNORE);
    if (sent != 0 && departures_ == size_ - 1) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

// mpirun kills the job as soon as one process exits without MPI_Finalize(). A
// rank that failed first gives the others a moment to say why they did.
void Transport::LeaveAtExit() {
  on_exit(
      [](int status, void* transport) {
        constexpr double kGraceSeconds = 5;
        auto& self = *static_cast<Transport*>(transport);
        int finalized = 0;
        MPI_Finalized(&finalized);
        if (getpid() == self.process_ && finalized == 0 &&
            self.Leave(status == 0 ? kForever : kGraceSeconds)) {
          MPI_Finalize();
        }
      },
      this);
}

// For a program that initialized MPI itself.
void Transport::LeaveAtFinalize() {
  const auto leave = [](MPI_Comm, int, void* transport, void*) {
    auto& self = *static_cast<Transport*>(transport);
    if (!self.Leave(kForever)) self.Abort("the job has lost a rank");
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
}

void Transport::Abort(std::string_view reason) const {
  std::fputs(absl::StrCat("benday: rank ", rank_, ": ", reason, "\n").c_str(),
             stderr);
  MPI_Abort(world_, EXIT_FAILURE);
}

}  // namespace benday::mpi
