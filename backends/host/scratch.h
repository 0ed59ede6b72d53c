// Divides a kernel's scratch block among its buffers.

#ifndef BENDAY_BACKENDS_HOST_SCRATCH_H_
#define BENDAY_BACKENDS_HOST_SCRATCH_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/base/rounding.h"
#include "core/base/tensor.h"

namespace benday::host {

// Equal arrays, one for each part of a kernel's work.
template <typename T>
struct ScratchArray {
  int64_t offset = 0;
  int64_t part_bytes = 0;

  T* In(void* scratch, int64_t part = 0) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(scratch) + offset +
                                part * part_bytes);
  }
};

// Each array starts on a cache line of its own.
class ScratchLayout {
 public:
  template <typename T>
  ScratchArray<T> Add(int64_t count, int64_t parts = 1) {
    const int64_t used =
        RoundUp(count * static_cast<int64_t>(sizeof(T)), kAlignment);
    const int64_t gap = parts > 1 ? std::min(used, kWidestGap) : 0;
    const ScratchArray<T> array = {bytes_, used + gap};
    bytes_ += array.part_bytes * parts;
    return array;
  }

  int64_t bytes() const { return bytes_; }

 private:
  // A thread's prefetches run far past the end of its array, and would take
  // lines from the thread that writes the next. Between cores that share no L3
  // cache, that cost attention a fifth. Gaps of this size remove that cost.
  static constexpr int64_t kWidestGap = 128 << 10;

  int64_t bytes_ = 0;
};

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_SCRATCH_H_
