// Lets oneDNN divide its work among our threads.

#ifndef BENDAY_BACKENDS_CPU_ONEDNN_THREADS_H_
#define BENDAY_BACKENDS_CPU_ONEDNN_THREADS_H_

#include <algorithm>
#include <cstdint>
#include <functional>

#include "backends/cpu/onednn/interface.h"
#include "oneapi/dnnl/dnnl_threadpool_iface.hpp"

namespace benday::cpu {

class OneDnnThreads final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  // Before any is made.
  static void Borrow(LentTeam team) { team_ = team; }

  explicit OneDnnThreads(int threads) : threads_(threads) {}

  int get_num_threads() const override { return threads_; }
  bool get_in_parallel() const override { return team_.is_on(); }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}  // Every call has finished when it returns.

  void parallel_for(int count,
                    const std::function<void(int, int)>& work) override {
    const int parts = std::min(count, threads_);
    team_.run(parts, [&](int part) {
      for (int i = part; i < count; i += parts) work(i, count);
    });
  }

 private:
  static inline LentTeam team_;
  int threads_;
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_ONEDNN_THREADS_H_
