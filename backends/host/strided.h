// Walks the elements that a broadcast, a transpose or a slice picks out.

#ifndef BENDAY_BACKENDS_HOST_STRIDED_H_
#define BENDAY_BACKENDS_HOST_STRIDED_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "core/base/tensor_type.h"

namespace benday::host {

inline const std::byte* Advance(const void* memory, int64_t bytes) {
  return static_cast<const std::byte*>(memory) + bytes;
}

inline std::byte* Advance(void* memory, int64_t bytes) {
  return static_cast<std::byte*>(memory) + bytes;
}

// Maps each row-major *index* into a shape to an *offset*, in elements, into
// some memory. Axes are merged wherever that gives the same map, and at least
// one remains.
class Strided {
 public:
  Strided(const Shape& shape, const Ints& strides, int64_t base = 0);

  // Reads a dense tensor of shape `from` as one of shape `to`.
  static Strided Broadcast(const Shape& from, const Shape& to);

  const Shape& shape() const { return shape_; }
  const Ints& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return size_; }

  // The distance between the elements of a run.
  int64_t step() const { return strides_.back(); }

  // Whether each offset equals its index.
  bool is_dense() const { return is_dense_; }

  int64_t OffsetOf(int64_t index) const;

  // Calls `visit(index, offset, count)` for the runs along the last axis that
  // make up the indices from `begin` to `end`.
  template <typename Visitor>
  void ForEachRun(int64_t begin, int64_t end, const Visitor& visit) const;

  // Copy those indices, in elements of `width` bytes, between `memory` and a
  // dense `block` that starts with index `begin`.
  void Read(int64_t width, const void* memory, int64_t begin, int64_t end,
            void* block) const;
  void Write(int64_t width, const void* block, int64_t begin, int64_t end,
             void* memory) const;

 private:
  Shape shape_;
  Ints strides_;
  int64_t base_;
  int64_t size_;
  bool is_dense_;
};

template <typename Visitor>
void Strided::ForEachRun(int64_t begin, int64_t end,
                         const Visitor& visit) const {
  if (begin >= end) return;
  const int last = rank() - 1;
  std::array<int64_t, kMaxRank> position;  // NOLINT(*-member-init)
  int64_t offset = base_;
  int64_t rest = begin;
  for (int axis = last; axis > 0; --axis) {
    position[axis] = rest % shape_[axis];
    rest /= shape_[axis];
    offset += position[axis] * strides_[axis];
  }
  position[0] = rest;
  offset += rest * strides_[0];

  for (int64_t index = begin; index < end;) {
    const int64_t count = std::min(end - index, shape_[last] - position[last]);
    visit(index, offset, count);
    index += count;
    offset -= position[last] * strides_[last];
    position[last] = 0;
    for (int axis = last - 1; axis >= 0; --axis) {
      offset += strides_[axis];
      if (++position[axis] < shape_[axis]) break;
      offset -= shape_[axis] * strides_[axis];
      position[axis] = 0;
    }
  }
}

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_STRIDED_H_
