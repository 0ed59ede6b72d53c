// How kernels share their work among OpenMP's threads.

#ifndef BENDAY_BACKENDS_CPU_THREADS_H_
#define BENDAY_BACKENDS_CPU_THREADS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace benday::cpu {

// The rough cost of reading or writing a byte that is in cache.
inline constexpr double kCyclesPerByte = 0.06;

// OMP_NUM_THREADS if that is set. Otherwise the cores that the calling thread
// may run on, counting hyperthreads once, and within any quota of its
// container.
int DefaultThreads();

// Sets the calling thread's OpenMP team size, which oneDNN follows, and
// restores it afterwards.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  int previous_;
};

// Whether work of roughly this many cycles repays waking the other threads.
bool IsWorthThreads(double cycles, int threads);

// Divides items 0 to count - 1 into consecutive parts, one for each thread, or
// into one part if they are too little work. The parts depend on the arguments
// alone, and not on how many threads OpenMP grants.
class Split {
 public:
  Split(int64_t count, double cycles_per_item, int threads);

  int parts() const { return parts_; }

  using Body = absl::FunctionRef<void(int part, int64_t begin, int64_t end)>;

  void Run(Body body) const {
    if (parts_ == 1) return body(0, 0, count_);
    RunInParallel(body);
  }

 private:
  void RunInParallel(Body body) const;

  int64_t count_;
  int threads_;
  int parts_ = 1;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_THREADS_H_
