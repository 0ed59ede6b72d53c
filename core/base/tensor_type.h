// Static shapes and the types of tensors.

#ifndef BENDAY_CORE_BASE_TENSOR_TYPE_H_
#define BENDAY_CORE_BASE_TENSOR_TYPE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "core/base/dtype.h"
#include "core/base/status.h"

namespace benday {

using Ints = std::vector<int64_t>;
using Shape = Ints;

inline constexpr int kMaxRank = 16;

// Where a device keeps a value. Kernels read only device memory.
enum class MemorySpace : uint8_t { kDevice, kStreaming };

// Elements are dense, in row-major order.
struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;
  MemorySpace space = MemorySpace::kDevice;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const;
  int64_t bytes() const { return size() * ByteWidth(dtype); }

  // Refuses negative sizes, and ranks and sizes that arithmetic on them could
  // overflow. size() and bytes() are meaningful only if this passes.
  absl::Status Validate() const;

  // Such as "f32[2,3]".
  std::string ToString() const;

  bool operator==(const TensorType&) const = default;
};

int64_t ElementCount(absl::Span<const int64_t> shape);

// The distance in elements between neighbours along each axis.
Ints RowMajorStrides(absl::Span<const int64_t> shape);

// The shape that both broadcast to by NumPy's rule, if there is one.
std::optional<Shape> BroadcastShapes(const Shape& a, const Shape& b);

// Such as "[2,3]".
std::string ShapeToString(absl::Span<const int64_t> shape);

// Such as "1.5 MB", in powers of 1000.
std::string BytesToString(int64_t bytes);

}  // namespace benday

#endif  // BENDAY_CORE_BASE_TENSOR_TYPE_H_
