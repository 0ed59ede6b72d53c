#include "backends/host/strided.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/base/tensor_type.h"

namespace benday::host {
namespace {

// Calls `visit` with an unsigned integer of `width` bytes.
template <typename Visitor>
void VisitWidth(int64_t width, const Visitor& visit) {
  switch (width) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    default:
      return visit(uint64_t{});
  }
}

template <typename T>
void CopyRun(const T* from, int64_t from_step, T* to, int64_t to_step,
             int64_t count) {
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (from_step == 0 && to_step == 1) {
    std::fill_n(to, count, T{*from});
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

}  // namespace

Strided::Strided(const Shape& shape, const Ints& strides, int64_t base)
    : base_(base), size_(ElementCount(shape)) {
  for (size_t axis = 0; size_ > 0 && axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!shape_.empty() && strides_.back() == shape[axis] * strides[axis]) {
      shape_.back() *= shape[axis];
      strides_.back() = strides[axis];
    } else {
      shape_.push_back(shape[axis]);
      strides_.push_back(strides[axis]);
    }
  }
  if (shape_.empty()) {
    shape_ = {size_};
    strides_ = {1};
  }
  is_dense_ = rank() == 1 && step() == 1 && base_ == 0;
}

Strided Strided::Broadcast(const Shape& from, const Shape& to) {
  const Ints dense = RowMajorStrides(from);
  Ints strides(to.size(), 0);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1) strides[to.size() - from.size() + axis] = dense[axis];
  }
  return {to, strides};
}

int64_t Strided::OffsetOf(int64_t index) const {
  int64_t offset = base_;
  for (int axis = rank() - 1; axis > 0; --axis) {
    offset += index % shape_[axis] * strides_[axis];
    index /= shape_[axis];
  }
  return offset + index * strides_[0];
}

void Strided::Read(int64_t width, const void* memory, int64_t begin,
                   int64_t end, void* block) const {
  VisitWidth(width, [&]<typename T>(T) {
    ForEachRun(begin, end, [&](int64_t index, int64_t offset, int64_t count) {
      CopyRun(static_cast<const T*>(memory) + offset, step(),
              static_cast<T*>(block) + (index - begin), 1, count);
    });
  });
}

void Strided::Write(int64_t width, const void* block, int64_t begin,
                    int64_t end, void* memory) const {
  VisitWidth(width, [&]<typename T>(T) {
    ForEachRun(begin, end, [&](int64_t index, int64_t offset, int64_t count) {
      CopyRun(static_cast<const T*>(block) + (index - begin), 1,
              static_cast<T*>(memory) + offset, step(), count);
    });
  });
}

}  // namespace benday::host
