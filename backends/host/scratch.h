// Divides a kernel's scratch block among its buffers.

#ifndef BENDAY_BACKENDS_HOST_SCRATCH_H_
#define BENDAY_BACKENDS_HOST_SCRATCH_H_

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
    const ScratchArray<T> array = {
        bytes_, RoundUp(count * static_cast<int64_t>(sizeof(T)), kAlignment)};
    bytes_ += array.part_bytes * parts;
    return array;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_SCRATCH_H_
