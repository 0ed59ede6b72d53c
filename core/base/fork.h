// What keeps a process sound across fork(), which copies only the thread that
// calls it, and leaves behind whatever the others held.

#ifndef BENDAY_CORE_BASE_FORK_H_
#define BENDAY_CORE_BASE_FORK_H_

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>

#include "core/base/status.h"

namespace benday {

// Is higher in a child than it was in the parent.
int64_t ForkCount();

// While one lives, a fork() on another thread waits. It is for short work under
// a lock that the whole process shares, which must not wait for other threads.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

// A mutex for an object whose calls may be long. If another thread holds it at
// a fork, the child can still lock it, but it is then *abandoned*: the object
// may be half changed. It is recursive, since a signal's handler may read the
// object in the middle of a call.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
  ~ForkSafeMutex();

  void lock();
  void unlock();

  // Fails if the calling thread holds any that is abandoned. Every call of a
  // Session asks this, and so answers for the object that owns the session too.
  static absl::Status CheckNoneAbandoned();

 private:
  friend class Forks;

  void RecoverInChild();

  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;
  int depth_ = 0;
  bool abandoned_ = false;
};

}  // namespace benday

#endif  // BENDAY_CORE_BASE_FORK_H_
