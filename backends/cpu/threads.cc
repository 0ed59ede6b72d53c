#include "backends/cpu/threads.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <set>
#include <string>

#include "absl/strings/numbers.h"
#include "core/base/control_groups.h"

namespace benday::cpu {
namespace {

// In a child that would wait for ever on its parent's threads.
bool has_lost_team = false;

// LLVM's and Intel's runtimes keep their threads through a pause. They start
// afresh in a child unless they are told not to, as scikit-learn tells them.
bool SurvivesForks() {
  const char* setting = std::getenv("KMP_INIT_AT_FORK");
  bool restarts = setting == nullptr;
  return restarts || (absl::SimpleAtob(setting, &restarts) && restarts) ||
         dlsym(RTLD_DEFAULT, "kmp_get_blocktime") == nullptr;
}

int PhysicalCores() {
  cpu_set_t allowed;
  // With OMP_PROC_BIND, OpenMP has narrowed this thread's mask to one place.
  if (omp_get_proc_bind() != omp_proc_bind_false ||
      sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return omp_get_num_procs();
  }
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string number = std::to_string(cpu);
    std::ifstream file("/sys/devices/system/cpu/cpu" + number +
                       "/topology/thread_siblings_list");
    std::string siblings;
    cores.insert(std::getline(file, siblings) ? siblings : number);
  }
  return std::max(1, static_cast<int>(cores.size()));
}

// Threads that spin past a quota get the whole process throttled.
int QuotaInCores() {
  const double cores = CpuQuotaCores().value_or(CPU_SETSIZE);
  return static_cast<int>(
      std::clamp<double>(std::round(cores), 1, CPU_SETSIZE));
}

}  // namespace

int DefaultThreads() {
  const char* given = std::getenv("OMP_NUM_THREADS");
  if (int count = 0;
      given != nullptr && absl::SimpleAtoi(given, &count) && count > 0) {
    return std::min(count, CPU_SETSIZE);
  }
  return std::min(PhysicalCores(), QuotaInCores());
}

int GrantedThreads(int wanted) {
  if (wanted == 1 || !CanStartTeam()) return 1;
  const ThreadScope scope(wanted);
  int granted = 0;
#pragma omp parallel num_threads(wanted) reduction(+ : granted)
  ++granted;
  return granted;
}

// A team within a team competes with its siblings for the thread limit.
bool CanStartTeam() {
  return !has_lost_team && omp_in_parallel() == 0 &&
         omp_get_max_active_levels() > 0;
}

ThreadScope::ThreadScope(int threads)
    : previous_(omp_get_max_threads()), was_dynamic_(omp_get_dynamic()) {
  // A forked child would wait for ever on threads that only its parent has.
  // Both start new ones when they need them.
  [[maybe_unused]] static const int kEndsTeamBeforeFork =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr,
                     [] { has_lost_team |= !SurvivesForks(); });
  omp_set_num_threads(threads);
  if (was_dynamic_ != 0) omp_set_dynamic(0);
}

ThreadScope::~ThreadScope() {
  omp_set_num_threads(previous_);
  if (was_dynamic_ != 0) omp_set_dynamic(1);
}

bool IsWorthThreads(double cycles, int threads) {
  // Besides the barriers, this pays for moving data between the cores' caches.
  constexpr double kFixedCycles = 60'000;
  constexpr double kCyclesPerThread = 1'000;
  return threads > 1 && cycles > kFixedCycles + kCyclesPerThread * threads;
}

Claims::Claims(Queue* queues, int parts, int part, int64_t grain)
    : queues_(queues), parts_(parts), part_(part), grain_(grain) {
  // Looking at every queue would cost a large team more than it gains.
  constexpr int kMostQueues = 8;
  parts_left_ = std::min(parts, kMostQueues);
}

bool Claims::Next() {
  for (; parts_left_ > 0; --parts_left_, part_ = (part_ + 1) % parts_) {
    Queue& queue = queues_[part_];
    const std::atomic_ref<int64_t> next(queue.next);
    begin_ = next.load(std::memory_order_relaxed);
    while (begin_ < queue.end) {
      const int64_t grains = (queue.end - begin_) / (4 * grain_) + 1;
      end_ = std::min(queue.end, begin_ + grains * grain_);
      if (next.compare_exchange_weak(begin_, end_, std::memory_order_relaxed)) {
        return true;
      }
    }
  }
  return false;
}

Split::Split(int64_t count, double cycles_per_item, int threads)
    : count_(count), threads_(threads) {
  if (IsWorthThreads(static_cast<double>(count) * cycles_per_item, threads)) {
    parts_ = static_cast<int>(std::min<int64_t>(count, threads));
    constexpr double kCyclesPerClaim = 10'000;
    // A power of two, so that ranges of elements are whole vectors.
    grain_ = static_cast<int64_t>(std::bit_floor(
        static_cast<uint64_t>(kCyclesPerClaim / cycles_per_item) + 1));
  }
}

int64_t Split::Start(int64_t part) const {
  return count_ / parts_ * part + std::min(part, count_ % parts_);
}

void Split::Share(Body body) const {
  if (parts_ == 1) return body(0, 0, count_);
  Share([body](int part, Claims& claims) {
    while (claims.Next()) body(part, claims.begin(), claims.end());
  });
}

void Split::Share(absl::FunctionRef<void(int, Claims&)> work) const {
  std::array<Claims::Queue, kMaxThreads> queues;
  for (int part = 0; part < parts_; ++part) {
    queues[part] = {Start(part), Start(part + 1)};
  }
  Run([&](int part, int64_t, int64_t) {
    Claims claims(queues.data(), parts_, part,
                  parts_ > 1 ? grain_ : count_ + 1);
    work(part, claims);
  });
}

// The team is always the whole one: a smaller team would make OpenMP end its
// spare threads, and the next kernel start them again.
void Split::RunInParallel(Body body) const {
#pragma omp parallel num_threads(has_lost_team ? 1 : threads_)
  for (int part = omp_get_thread_num(); part < parts_;
       part += omp_get_num_threads()) {
    body(part, Start(part), Start(part + 1));
  }
}

}  // namespace benday::cpu
