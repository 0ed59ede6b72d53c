// Hands out offsets in an arena whose size is yet to be found.

#ifndef BENDAY_PATTERNS_MEMORY_ARENA_H_
#define BENDAY_PATTERNS_MEMORY_ARENA_H_

#include <cstdint>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "core/base/rounding.h"
#include "core/base/tensor.h"

namespace benday {

// Best fit, with neighbouring holes joined. Each call takes logarithmic time.
class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t Allocate(int64_t bytes) {
    bytes = RoundUp(bytes, kAlignment);
    if (bytes == 0) return 0;
    if (auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [room, offset] = *fit;
      RemoveHole(offset);
      if (room > bytes) AddHole(offset + bytes, room - bytes);
      return offset;
    }
    const int64_t offset = AbsorbHoleBefore(size_);
    size_ = offset + bytes;
    return offset;
  }

  void Free(int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    int64_t end = offset + RoundUp(bytes, kAlignment);
    if (holes_.contains(end)) end += RemoveHole(end);
    offset = AbsorbHoleBefore(offset);
    AddHole(offset, end - offset);
  }

 private:
  void AddHole(int64_t offset, int64_t bytes) {
    holes_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  // Returns its size.
  int64_t RemoveHole(int64_t offset) {
    const int64_t bytes = holes_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  // Removes any hole that ends at `offset`, and returns where that started.
  int64_t AbsorbHoleBefore(int64_t offset) {
    const auto after = holes_.lower_bound(offset);
    if (after == holes_.begin()) return offset;
    const auto [start, bytes] = *std::prev(after);
    return start + bytes == offset ? offset - RemoveHole(start) : offset;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> holes_;               // Sizes by offset.
  std::set<std::pair<int64_t, int64_t>> by_size_;  // Size and offset.
};

}  // namespace benday

#endif  // BENDAY_PATTERNS_MEMORY_ARENA_H_
