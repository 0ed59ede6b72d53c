// How kernels share their work among threads.

#ifndef BENDAY_BACKENDS_CPU_THREADS_H_
#define BENDAY_BACKENDS_CPU_THREADS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "backends/cpu/team.h"  // IWYU pragma: export

namespace benday::cpu {

// The rough cost of reading or writing a byte that is in cache.
inline constexpr double kCyclesPerByte = 0.06;

// OMP_NUM_THREADS if that is set. Otherwise the cores that the calling thread
// may run on, counting hyperthreads once, and within any quota of its control
// groups.
int DefaultThreads();

// Whether work of roughly this many cycles repays waking the other threads.
bool IsWorthThreads(double cycles, int threads);

class Split;

// Gives one thread its items, a range at a time: first those of its own part,
// and then what its neighbours have not yet begun.
class Claims {
 public:
  // False when there is nothing left.
  bool Next();

  int64_t begin() const { return begin_; }
  int64_t end() const { return end_; }

 private:
  friend class Split;

  struct alignas(64) Queue {
    int64_t next;
    int64_t end;
  };

  Claims(Queue* queues, int parts, int part, int64_t grain);

  Queue* queues_;
  int parts_;
  int part_;
  int parts_left_;
  int64_t grain_;
  int64_t begin_ = 0;
  int64_t end_ = 0;
};

// Divides items 0 to count - 1 into consecutive parts, one for each thread, or
// into one part if they are too little work. The parts depend on the arguments
// alone, and not on which threads come to run them.
class Split {
 public:
  Split(int64_t count, double cycles_per_item, int threads);

  int parts() const { return parts_; }

  using Body = absl::FunctionRef<void(int part, int64_t begin, int64_t end)>;

  void Run(Body body) const {
    if (parts_ == 1) return body(0, 0, count_);
    RunInParallel(body);
  }

  // Like Run(), but a thread that is ahead takes items from the others, so a
  // slow or busy core holds up less. `part` then only names the thread: the
  // results must not depend on it, nor on the ranges.
  void Share(Body body) const;
  void Share(absl::FunctionRef<void(int part, Claims&)> work) const;

 private:
  int64_t Start(int64_t part) const;
  void RunInParallel(Body body) const;

  int64_t count_;
  int parts_ = 1;
  int64_t grain_ = 1;  // The fewest items that are worth a claim.
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_THREADS_H_
