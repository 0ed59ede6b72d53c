#include "backends/cpu/threads.h"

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
#include <thread>

#include "absl/strings/numbers.h"
#include "core/base/control_groups.h"

namespace benday::cpu {
namespace {

int PhysicalCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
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
    : count_(count) {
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

void Split::RunInParallel(Body body) const {
  RunOnTeam(parts_,
            [&](int part) { body(part, Start(part), Start(part + 1)); });
}

}  // namespace benday::cpu
