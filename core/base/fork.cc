#include "core/base/fork.h"

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <thread>

namespace benday {

// The state of the process, and its handlers.
class Forks {
 public:
  static Forks& Get() {
    static auto* const kForks = new Forks();
    [[maybe_unused]] static const int kRegistered = pthread_atfork(
        [] { kForks->Prepare(); }, [] { kForks->ResumeParent(); },
        [] { kForks->ResumeChild(); });
    return *kForks;
  }

  int64_t count() const { return count_; }
  std::shared_mutex& delays() { return delays_; }

  void Add(ForkSafeMutex* mutex) {
    const std::scoped_lock lock(list_mutex_);
    list_.insert(mutex);
  }
  void Remove(ForkSafeMutex* mutex) {
    const std::scoped_lock lock(list_mutex_);
    list_.erase(mutex);
  }

 private:
  void Prepare() {
    delays_.lock();
    list_mutex_.lock();
  }

  void ResumeParent() {
    list_mutex_.unlock();
    delays_.unlock();
  }

  void ResumeChild() {
    ++count_;
    for (ForkSafeMutex* mutex : list_) mutex->RecoverInChild();
    list_mutex_.unlock();
    // It knows its owner by an id that the child's thread does not have.
    std::construct_at(&delays_);
  }

  std::atomic<int64_t> count_ = 0;
  std::shared_mutex delays_;
  std::mutex list_mutex_;
  std::set<ForkSafeMutex*> list_;
};

namespace {

thread_local int open_delays = 0;
thread_local int abandoned_locks = 0;

}  // namespace

int64_t ForkCount() { return Forks::Get().count(); }

ForkDelay::ForkDelay() {
  if (open_delays++ == 0) Forks::Get().delays().lock_shared();
}

ForkDelay::~ForkDelay() {
  if (--open_delays == 0) Forks::Get().delays().unlock_shared();
}

ForkSafeMutex::ForkSafeMutex() { Forks::Get().Add(this); }
ForkSafeMutex::~ForkSafeMutex() { Forks::Get().Remove(this); }

void ForkSafeMutex::lock() {
  const std::thread::id self = std::this_thread::get_id();
  if (owner_.load(std::memory_order_relaxed) != self) {
    mutex_.lock();
    owner_.store(self, std::memory_order_relaxed);
  }
  ++depth_;
  if (abandoned_) ++abandoned_locks;
}

void ForkSafeMutex::unlock() {
  if (abandoned_) --abandoned_locks;
  if (--depth_ > 0) return;
  owner_.store({}, std::memory_order_relaxed);
  mutex_.unlock();
}

absl::Status ForkSafeMutex::CheckNoneAbandoned() {
  if (abandoned_locks == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked while another thread was in a call to this "
      "object, which may be half changed; fork between calls, or make a new "
      "one in the child");
}

void ForkSafeMutex::RecoverInChild() {
  if (owner_ == std::this_thread::get_id()) return;
  if (!mutex_.try_lock()) abandoned_ = true;
  std::construct_at(&mutex_);
  owner_ = std::thread::id();
  depth_ = 0;
}

}  // namespace benday
