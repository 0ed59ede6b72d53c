#include "backends/cpu/team.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

namespace benday::cpu {
namespace {

using Work = absl::FunctionRef<void(int part)>;

// It bridges the gap between two kernels. After it, a thread gives its core to
// whatever else wants one, which may be the very thread that it waits for.
constexpr std::chrono::microseconds kSpin{100};

// Returns the new value.
template <typename T>
T AwaitChange(const std::atomic<T>& value, T old) {
  constexpr int kSpinsPerLook = 32;
  using Clock = std::chrono::steady_clock;
  Clock::time_point deadline;
  for (int spins = 1;; ++spins) {
    if (const T now = value.load(std::memory_order_acquire); now != old) {
      return now;
    }
    __builtin_ia32_pause();
    if (spins == kSpinsPerLook) {
      deadline = Clock::now() + kSpin;
    } else if (spins % kSpinsPerLook == 0 && Clock::now() > deadline) {
      value.wait(old, std::memory_order_acquire);
      spins = 0;
    }
  }
}

thread_local bool is_on_team = false;

class Team {
 public:
  Team() = default;
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  ~Team() {
    for (Helper& helper : helpers_) Tell(helper, kQuit);
    for (Helper& helper : helpers_) {
      if (helper.thread.joinable()) helper.thread.join();
    }
  }

  void Run(int parts, Work work) {
    while (std::ssize(helpers_) < parts - 1) AddHelper();
    work_ = &work;
    unfinished_.store(parts - 1, std::memory_order_relaxed);
    for (int part = 1; part < parts; ++part) Tell(helpers_[part - 1], kOffered);
    work(0);
    for (int part = parts - 1; part > 0; --part) Try(helpers_[part - 1], part);
    for (int left = unfinished_.load(std::memory_order_acquire); left > 0;) {
      left = AwaitChange(unfinished_, left);
    }
  }

 private:
  // As wide as a futex.
  enum Order : int32_t { kNone, kOffered, kQuit };  // NOLINT(*-enum-size)

  struct alignas(64) Helper {
    std::atomic<Order> order = kNone;
    std::thread thread;
  };

  static void Tell(Helper& helper, Order order) {
    helper.order.store(order, std::memory_order_seq_cst);
    helper.order.notify_one();
  }

  void AddHelper() {
    Helper& helper = helpers_.emplace_back();
    const int part = static_cast<int>(helpers_.size());
    try {
      helper.thread = std::thread([this, &helper, part] {
        is_on_team = true;
        while (AwaitChange(helper.order, kNone) != kQuit) {
          if (Try(helper, part)) unfinished_.notify_one();
        }
      });
    } catch (const std::system_error&) {  // NOLINT(*-empty-catch)
      // Its part stays on offer, and the caller takes it.
    }
  }

  // Returns whether this finished the last part.
  bool Try(Helper& helper, int part) {
    Order expected = kOffered;
    if (!helper.order.compare_exchange_strong(expected, kNone)) return false;
    (*work_)(part);
    return unfinished_.fetch_sub(1) == 1;
  }

  std::deque<Helper> helpers_;
  alignas(64) const Work* work_ = nullptr;
  std::atomic<int> unfinished_ = 0;
};

thread_local std::unique_ptr<Team> own_team;

// It takes that one's place while the thread leads a crew.
thread_local std::unique_ptr<Team> other_team;

void EndTeams() {
  own_team.reset();
  other_team.reset();
}

}  // namespace

void RunOnTeam(int parts, Work work) {
  if (parts <= 1 || is_on_team) {
    for (int part = 0; part < parts; ++part) work(part);
    return;
  }
  // A child would have the team without its threads. Both start a new one.
  [[maybe_unused]] static const int kEndsTeamBeforeFork =
      pthread_atfork(EndTeams, nullptr, nullptr);
  if (own_team == nullptr) own_team = std::make_unique<Team>();
  is_on_team = true;
  own_team->Run(parts, work);
  is_on_team = false;
}

void RunCrews(int crews, Work work) {
  if (is_on_team) return RunOnTeam(crews, work);
  RunOnTeam(crews, [work](int crew) {
    const bool was_on_team = std::exchange(is_on_team, false);
    own_team.swap(other_team);
    work(crew);
    own_team.swap(other_team);
    is_on_team = was_on_team;
  });
}

bool IsOnTeam() { return is_on_team; }

}  // namespace benday::cpu
